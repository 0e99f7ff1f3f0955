import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";

const runFolder = mkdtempSync(join(tmpdir(), "slicegate-run-"));
process.on("exit", () => rmSync(runFolder, { recursive: true, force: true }));

export default {
  files: ["test/**/*.test.ts"],
  extensions: { ts: "module" },
  nodeArguments: ["--import=tsx"],
  // The lab ties each process it starts to its parent's life, which the kernel reckons by thread.
  workerThreads: false,
  // Most tests wait more than they work. Those under test/load need the cores to themselves, and are run with --serial.
  concurrency: 4,
  environmentVariables: { TEST_RUN_FOLDER: runFolder },
  timeout: "5m",
};
