// The entry point of the program's bundle. Evaluating it loads nothing else.

/** Runs the command in `process.argv`. */
export async function runCommand(): Promise<void> {
  await import("./main.ts");
}

/** Loads what a daemon with a peer loads, and starts nothing. The build calls it, to fill V8's code cache. */
export async function loadDaemon(): Promise<void> {
  await Promise.all([import("./run.ts"), import("../sidecar/service.ts")]);
}
