import { runWrites } from "../../native/converge/comparison.ts";
import { Failure } from "../../native/errors/failure.ts";
import { problem } from "../../native/errors/problem.ts";
import { defaultClaim, type Claim } from "../../native/net/claim.ts";
import { lockNamespace } from "../../native/sockets/lock.ts";
import { removeFlowTable } from "../daemon/flows/table.ts";
import { SiteKernel } from "../daemon/kernel.ts";
import { requireKernelAccess } from "../daemon/prerequisites.ts";
import { removeControlSockets } from "../engines/wireguard/control-socket.ts";
import { removeIpsecEntries } from "../ipsec/leftovers.ts";
import { resolveClaim } from "../settings/claim.ts";
import { parseSettings } from "../settings/settings.ts";
import { readTextFile } from "../sources/text-file.ts";
import { Store } from "../store/store.ts";
import { counted, describeProblems, report } from "./output.ts";

function claimIn(file: string | undefined): Claim {
  if (file === undefined) return defaultClaim;
  const text = readTextFile(file);
  const { value, problems } =
    text.value === undefined ? { ...text, value: undefined } : parseSettings(text.value, file);
  if (!value) throw new Failure(problems.map(({ message }) => message).join("\n"));
  return resolveClaim(value).value;
}

/** `slicegate cleanup`: removes our kernel objects and restores the sysctls. Throws a Failure if a daemon runs here. */
export async function cleanup(flags: { config?: string; stateDir: string; json?: boolean }): Promise<number> {
  await requireKernelAccess();
  if (!(await lockNamespace()))
    throw new Failure("slicegate runs in this network namespace, and would put everything back. Stop it first.");
  const { host } = new Store(flags.stateDir);
  const { entries, puts, removals } = new SiteKernel(host).compareWithNothing(
    host.value.claim ?? claimIn(flags.config),
  );
  const failures = await runWrites([
    ...puts,
    ...removals,
    () => removeFlowTable(),
    removeIpsecEntries,
    removeControlSockets,
  ]);
  if (failures.length === 0) host.remove();

  const problems = failures.map((failure) => problem("kernel-refused", { object: "Kernel" }, `Could not ${failure}.`));
  const result = { entries: entries.filter(({ action }) => action !== "keep"), problems };
  return report(result, flags.json, () => [
    describeProblems(problems) ||
      `Removed ${counted(removals.length, "object")} and restored ${counted(result.entries.filter(({ kind }) => kind === "sysctl").length, "sysctl")}.`,
  ]);
}
