export default {
  files: ["test/**/*.test.ts"],
  extensions: { ts: "module" },
  nodeArguments: ["--import=tsx"],
  // The lab ties each process it starts to its parent's life, which the kernel reckons by thread.
  workerThreads: false,
  // Rate measurements need the cores to themselves.
  concurrency: 1,
  serial: true,
  timeout: "5m",
};
