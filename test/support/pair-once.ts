import { createHash } from "node:crypto";
import { cpSync, existsSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pairSites } from "../../deploy/lab/topology.ts";

/** Making RSA keys would take a tenth of a run, so labs of one run that ask `pair` for the same share its output. */
export async function pairOnce(lab, sites, flags) {
  const request = JSON.stringify([sites.map(({ uplinks }) => uplinks.map(({ address }) => address)), flags]);
  const kept = join(process.env.TEST_RUN_FOLDER, createHash("sha256").update(request).digest("hex"));
  const out = join(lab.folder, "resources");
  if (existsSync(kept)) return cpSync(kept, out, { recursive: true });
  await pairSites(lab, sites, flags);
  const draft = `${kept}.${lab.hosts[0].pid}`;
  cpSync(out, draft, { recursive: true });
  try {
    renameSync(draft, kept);
  } catch {
    // Another test was quicker.
    rmSync(draft, { recursive: true });
  }
}
