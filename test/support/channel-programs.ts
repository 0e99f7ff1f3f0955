// The data channel's sources, compiled with sanitizers into programs for tests.
import { execFile } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { flag, largePacket } from "./ip-packets.ts";

const run = promisify(execFile);
const parts = ["coalesce", "data_key", "fair_queue", "frames", "multipath_receiver", "multipath_sender", "segment"].map(
  (name) => `native/channel/${name}.cc`,
);

export async function compile(program, sources, { compiler = "g++", sanitizers = "address,undefined" } = {}) {
  const flags = ["-std=c++20", "-O1", "-D_GLIBCXX_ASSERTIONS", `-fsanitize=${sanitizers}`, "-fno-sanitize-recover=all"];
  await run("nice", [compiler, ...flags, ...sources, "-lcrypto", "-o", program]);
  return program;
}

export const compileDriver = (folder) => compile(join(folder, "driver"), ["test/builtin/programs/driver.cc", ...parts]);

/** Resolves to libFuzzer's log, and rejects with it if it finds a fault. */
export async function fuzz(folder, flags) {
  const options = { compiler: "clang++", sanitizers: "fuzzer,address,undefined" };
  const sources = [
    "test/builtin/programs/fuzz.cc",
    "test/builtin/programs/fuzz_multipath.cc",
    "native/channel/control_filter.cc",
    ...parts,
  ];
  const program = await compile(join(folder, "fuzz"), sources, options);
  const corpus = join(folder, "corpus");
  mkdirSync(corpus);
  for (const [family, transport] of [4, 6].flatMap((family) => ["tcp", "udp"].map((name) => [family, name]))) {
    const fields = { family, transport, ipWords: 0, tcpWords: 3, id: 1, sequence: 1, flags: flag.ack, segmentBytes: 9 };
    const packet = largePacket({ ...fields, data: Buffer.alloc(40) });
    writeFileSync(join(corpus, `${transport}${family}`), Buffer.concat([Buffer.from([2]), packet, Buffer.alloc(1)]));
  }
  return (await run(program, [...flags, corpus], { cwd: folder, maxBuffer: Infinity })).stderr;
}

const channel = resolve("native/build/slicegate-channel");

/** A command to run a daemon under, for which the data channel is that file. */
export const withChannel = (file) => [
  "unshare",
  "--mount",
  "sh",
  "-c",
  `mount --bind "${file}" "${channel}" && exec "$@"`,
  "sh",
];
