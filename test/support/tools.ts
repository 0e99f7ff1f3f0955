import { slicegate } from "../../deploy/lab/cli.ts";

/** Runs a command in the site's pod, and gives how it ended. */
export async function run(site, ...args) {
  const program = site.pod.start(slicegate(...args));
  const status = await program.ended;
  return { status, stdout: program.stdout, stderr: program.stderr };
}

export async function runJson(site, ...args) {
  return JSON.parse(await site.cli(...args, "--json").succeeds());
}
