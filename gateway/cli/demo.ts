import { createRequire } from "node:module";
import { addon } from "../../native/addon/load.ts";

/** The demo is a bundle of its own beside this one, so that the daemon's holds none of the lab. */
export async function demo({ keep = false }: { keep?: boolean }): Promise<number> {
  // Fail now if the addon is missing. Otherwise each site's daemon would, after the lab has been built.
  addon();
  const bundle = createRequire(import.meta.url)("./demo.cjs") as {
    runDemo(keep: boolean): Promise<number>;
  };
  return bundle.runDemo(keep);
}
