import { writeFileSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { slicegate } from "../lab/cli.ts";
import { Lab } from "../lab/lab.ts";
import type { Site } from "../lab/site.ts";
import { buildTwoSites, startSites, type TwoSites } from "../lab/topology.ts";
import { relayPage } from "./relay.ts";
import { keepTrafficFlowing, qosFlags, steps } from "./steps.ts";

function say(text: string): void {
  console.log(text.replace(/^(?=.)/gm, "   "));
}

function shellWords(words: readonly string[]): string {
  return words.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");
}

/** The site's SLICEGATE_ variables, as in the daemon's pod, so that `doctor` and `gather` need no flags. */
function environmentOf({ name, files: { settings, annotations, mwan3, resources, state } }: Site): string[] {
  const values = { CONFIG: settings, ANNOTATIONS: annotations, MWAN3: mwan3, RESOURCES: resources };
  return Object.entries({ ...values, CLUSTER: name, STATE_DIR: state }).map(
    ([key, value]) => `SLICEGATE_${key}=${value}`,
  );
}

async function offerExploring(sites: TwoSites): Promise<void> {
  const { lab, alpha, bravo } = sites;
  const [bravoUrl, alphaUrl] = await Promise.all([relayPage(bravo), relayPage(alpha), keepTrafficFlowing(sites)]);
  const writeScript = (name: string, body: string): string => {
    writeFileSync(join(lab.folder, name), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
    return join(lab.folder, name);
  };
  writeScript("slicegate", `exec ${shellWords(slicegate())} "$@"`);
  const cases = lab.hosts.map(({ name, enter }) => {
    const variables = [alpha, bravo].filter((site) => site.name === name).flatMap(environmentOf);
    return `  ${name}) shift; exec ${shellWords([...enter, "env", ...variables])} "$@" ;;`;
  });
  const names = lab.hosts
    .map(({ name }) => name)
    .sort()
    .join(" ");
  const on = writeScript(
    "on",
    [
      `export PATH=${shellWords([lab.folder])}:$PATH`,
      'case "$1" in',
      ...cases,
      `  *) echo "hosts: ${names}" >&2; exit 2 ;;`,
      "esac",
    ].join("\n"),
  );
  console.log("\nThe sites stay up until Ctrl-C, with traffic from bravo to alpha. Their pages:");
  say(`bravo: ${bravoUrl}`);
  say(`alpha: ${alphaUrl}`);
  console.log("From another terminal, as root:");
  for (const command of ["status", "sites", "history", "top"]) say(`${on} bravo slicegate ${command}`);
  say(`${on} bravo-app ping ${alpha.app.address}`);
  say(`${on} internet ip link set ${bravo.wan("net1").providerDevice} down`);
  console.log(`Hosts: ${names}`);
  console.log(`Edits to ${bravo.files.settings} and ${bravo.files.resources} apply live.`);
}

async function perform(lab: Lab): Promise<TwoSites> {
  const startMs = performance.now();
  console.log("Building two sites with two WANs each, in private network namespaces.");
  const sites = await buildTwoSites(lab, qosFlags);
  await startSites(sites.alpha, sites.bravo);
  for (const [index, step] of steps.entries()) {
    console.log(`\n${index + 1}. ${step.title}`);
    await step.show(sites, say);
  }
  console.log(`\nAll ${steps.length} steps passed in ${Math.round((performance.now() - startMs) / 1000)} s.`);
  return sites;
}

/**
 * Runs the demo, removes its lab and ends the process. With `keep`, the lab stays until a signal. Without root it
 * returns the exit status 1.
 */
export async function runDemo(keep: boolean): Promise<number> {
  if (process.getuid?.() !== 0) {
    console.error('The demo needs root to make network namespaces. Run: sudo env "PATH=$PATH" slicegate demo');
    return 1;
  }
  const lab = new Lab();
  // npm passes a Ctrl-C on, so it comes twice; the listeners stay, or the second would cut the clean-up short.
  const interrupted = new Promise<number>((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const)
      process.on(signal, () => resolve(128 + constants.signals[signal]));
  });
  let status: number;
  try {
    const outcome = await Promise.race([perform(lab), interrupted]);
    status = typeof outcome === "number" ? outcome : 0;
    if (keep && typeof outcome !== "number") {
      await offerExploring(outcome);
      await interrupted;
    }
  } catch (error) {
    console.error(`\nThe demo failed: ${error instanceof Error ? error.message : String(error)}`);
    status = 1;
  }
  await lab.close();
  // A step that was interrupted may still be waiting for something.
  process.exit(status);
}
