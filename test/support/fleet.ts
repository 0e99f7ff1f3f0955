// A folder that `pair` keeps, and a user's way of giving its files to the sites.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { writeWhole } from "../../deploy/lab/site.ts";

/** Runs `pair` for the slice red into a folder that no daemon reads. */
export function fleetIn(lab) {
  const out = join(lab.folder, "fleet");
  return {
    pair: async (...flags) =>
      JSON.parse(await lab.start(slicegate("pair", "--slice", "red", "--out", out, "--json", ...flags)).succeeds()),
    giveTo({ name, files }) {
      for (const file of readdirSync(join(out, name)))
        writeWhole(join(files.resources, file), readFileSync(join(out, name, file), "utf8"));
    },
  };
}

/** The text of every file under a folder, hidden ones too, by its path there. */
export function filesIn(folder) {
  const files = readdirSync(folder, { recursive: true }).filter((file) => statSync(join(folder, file)).isFile());
  return Object.fromEntries(files.sort().map((file) => [file, readFileSync(join(folder, file), "utf8")]));
}
