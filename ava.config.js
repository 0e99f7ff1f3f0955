import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";

const runFolder = mkdtempSync(join(tmpdir(), "slicegate-run-"));
process.on("exit", () => rmSync(runFolder, { recursive: true, force: true }));

// The tests' daemons would inherit these as flags. Each test chooses its own, and its engine.
for (const name of Object.keys(process.env).filter((key) => /^SLICEGATE_(?!TEST_)/.test(key))) {
  process.stderr.write(`The tests ignore ${name}. To run them on the built-in engine too: npm run test:long\n`);
  delete process.env[name];
}

/** These start first, so that a run does not end with one of them alone. */
const isLong = (file) =>
  /\/(pod|reporting|pairing|rotation|hub-day-two|chaos|paths|keys|restarts|collection)\.test/.test(file);

export default {
  // Those in test/vm change the whole kernel's settings, so they run only in the guest of `npm run test:vm`.
  files: ["test/**/*.test.ts", ...(process.env.SLICEGATE_TEST_VM ? [] : ["!test/vm/**"])],
  extensions: { ts: "module" },
  // Not a Node flag, which would also send AVA's own modules through the loader's thread.
  require: ["./test/support/loader/register.mjs"],
  // The lab ties each process it starts to its parent's life, which the kernel reckons by thread.
  workerThreads: false,
  // Most tests wait more than they work. deploy/setup/test.sh runs apart those that need the cores to themselves.
  concurrency: 4,
  sortTestFiles: (one, other) => Number(isLong(other)) - Number(isLong(one)) || one.localeCompare(other),
  environmentVariables: { TEST_RUN_FOLDER: runFolder },
  timeout: "5m",
};
