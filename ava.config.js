export default {
  files: ["test/**/*.test.ts"],
  extensions: { ts: "module" },
  nodeArguments: ["--import=tsx"],
  // The lab ties each process it starts to its parent's life, which the kernel reckons by thread.
  workerThreads: false,
  // Most tests wait more than they work. Those under test/load need the cores to themselves, and are run with --serial.
  concurrency: 3,
  timeout: "5m",
};
