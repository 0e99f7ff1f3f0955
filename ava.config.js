import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";

const runFolder = mkdtempSync(join(tmpdir(), "slicegate-run-"));
process.on("exit", () => rmSync(runFolder, { recursive: true, force: true }));

/** These start first, so that a run does not end with one of them alone. */
const isLong = (file) => /\/(pod|paths|keys|restarts)\.test/.test(file);

export default {
  files: ["test/**/*.test.ts"],
  extensions: { ts: "module" },
  nodeArguments: ["--import=tsx"],
  // The lab ties each process it starts to its parent's life, which the kernel reckons by thread.
  workerThreads: false,
  // Most tests wait more than they work. deploy/setup/test.sh runs apart those that need the cores to themselves.
  concurrency: 4,
  sortTestFiles: (one, other) => Number(isLong(other)) - Number(isLong(one)) || one.localeCompare(other),
  environmentVariables: { TEST_RUN_FOLDER: runFolder },
  timeout: "5m",
};
