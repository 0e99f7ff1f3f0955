import { createHash } from "node:crypto";
import { cpSync, existsSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { pairArguments } from "../../deploy/lab/topology.ts";

/** By lab, the arguments that it has given so far. */
const requests = new WeakMap();

/**
 * Puts into `out` what `slicegate pair` writes for the arguments. Making RSA keys would take a tenth of a run, so the
 * labs of one run share the output. A lab that asks for the same again gets other keys.
 */
export async function runPairOnce(lab, args, out = join(lab.folder, "resources")) {
  const request = JSON.stringify(args);
  requests.set(lab, [...(requests.get(lab) ?? []), request]);
  const repeats = requests.get(lab).filter((earlier) => earlier === request).length;
  const kept = join(
    process.env.TEST_RUN_FOLDER ?? lab.folder,
    `${createHash("sha256").update(request).digest("hex")}-${repeats}`,
  );
  if (!existsSync(kept)) {
    const draft = mkdtempSync(`${kept}.`);
    await lab.start(slicegate("pair", ...args, "--out", draft)).succeeds();
    try {
      renameSync(draft, kept);
    } catch {
      // Another test was quicker.
      rmSync(draft, { recursive: true });
    }
  }
  cpSync(kept, out, { recursive: true });
}

/** `pairSites`, with shared output. */
export function pairOnce(lab, sites, flags = []) {
  return runPairOnce(lab, [...pairArguments(sites), ...flags]);
}
