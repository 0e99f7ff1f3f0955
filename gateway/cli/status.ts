import { fetchStatus } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { report } from "./output.ts";
import { statusText } from "./status-text.ts";
import { stdoutStyle } from "./terminal.ts";
import { watchStatus } from "./watch.ts";

export async function status(flags: ClientFlags & { watch?: boolean }): Promise<number> {
  if (flags.watch) return watchStatus(flags);
  const answer = await fetchStatus(flags);
  return report(answer, flags.json, () => [statusText(answer, stdoutStyle())]);
}
