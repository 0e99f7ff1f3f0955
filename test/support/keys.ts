import { readFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { writeWhole } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import { readDocuments } from "./lab.ts";
import { runPairOnce } from "./pair-once.ts";
import { pathsOf, secretsFile } from "./paths.ts";

let made = 0;

/** Secrets of a new CA for the slice red of alpha and bravo. None is in use until it is given to its site. */
export async function newKeys(lab, flags = [], out = join(lab.folder, `keys-${++made}`)) {
  const args = ["--slice", "red", "--site", "alpha=192.0.2.2", "--site", "bravo", ...flags];
  // With --force, the output depends on what is in the folder.
  if (flags.includes("--force")) await lab.start(slicegate("pair", ...args, "--out", out)).succeeds();
  else await runPairOnce(lab, args, out);
  const fileOf = ({ name }) => join(out, name, "red.secrets.yaml");
  return {
    out,
    secretOf: (site) => readDocuments(fileOf(site))[0],
    giveTo: (site) => writeWhole(secretsFile(site), readFileSync(fileOf(site), "utf8")),
  };
}

/** How many sets keys.json has for each gateway. */
export function storedKeySets(site) {
  const { gateways } = JSON.parse(readFileSync(join(site.files.state, "keys.json"), "utf8"));
  return Object.values(gateways).map(({ sets }) => sets.length);
}

/** The state directory is written in the background, so a busy disk leaves it behind the status. */
export function untilStoredKeySets(site, counts) {
  return until(`${site.name} to store ${counts} sets of keys`, () => storedKeySets(site).join() === counts.join());
}

export function keysOf(status) {
  return pathsOf(status)
    .map(({ state, keys }) => `${state} ${keys}`)
    .join();
}

export function untilKeysChanged(...sites) {
  const isDone = (status) => /^(,?up newest)+$/.test(keysOf(status)) && !status.gateways[0].oldKeysUntil;
  return Promise.all(sites.map((site) => site.until("it has only the new keys", isDone)));
}
