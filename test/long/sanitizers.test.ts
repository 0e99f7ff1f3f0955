import { execFile, execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import test from "ava";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { daemonFlags } from "../support/doctor.ts";
import { newLab, stoppedSites } from "../support/lab.ts";

const folder = mkdtempSync(join(tmpdir(), "slicegate-test-"));
const addon = join(folder, "native/build/Release/slicegate.node");
const reported = /Sanitizer|runtime error/;

/** Built in with the real sources, and run as they load. */
const plantedFaults = `
  #include <cstdlib>
  __attribute__((constructor)) static void Plant() {
    const char* fault = std::getenv("PLANTED_FAULT");
    volatile int most = 0x7fffffff;
    if (fault && *fault == 'a') (new volatile char[1])[1] = 0;
    if (fault && *fault == 'u') most = most + 1;
  }`;

// Node itself leaves memory at its end. Older sanitizers crash now and then in a widely randomised address space.
const library = execFileSync("g++", ["-print-file-name=libasan.so"], { encoding: "utf8" }).trim();
const sanitized = ["setarch", "-R", "env", `LD_PRELOAD=${library}`, "ASAN_OPTIONS=detect_leaks=0", process.execPath];

test.before(async () => {
  const [{ sources, defines }] = JSON.parse(readFileSync("native/binding.gyp", "utf8")).targets;
  // As one file, since nearly all of the time goes to the headers.
  const whole = join(folder, "whole.cc");
  writeFileSync(whole, sources.map((source) => `#include "${resolve("native", source)}"\n`).join("") + plantedFaults);
  const { include_dir: napi } = createRequire(import.meta.url)("node-addon-api");
  // Where Node has no headers of its own, the ordinary build has noted those that node-gyp fetched.
  const [, nodeFolder] = /"nodedir": "(.*)"/.exec(readFileSync("native/build/config.gypi", "utf8"));
  mkdirSync(dirname(addon), { recursive: true });
  await promisify(execFile)("g++", [
    ...["-std=c++17", "-shared", "-fPIC", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    ...defines.map((define) => `-D${define}`),
    ...[`-I${napi}`, `-I${nodeFolder}/include/node`, whole, "-o", addon],
  ]);
  for (const part of ["package.json", "dist"]) cpSync(part, join(folder, part), { recursive: true });
});

test.after.always(() => rmSync(folder, { recursive: true, force: true }));

test("each function of the addon is clean under ASan and UBSan, also with bad arguments, and a fault would show", async (t) => {
  const host = await newLab(t).host("plain");
  const drive = (env) => host.start([...sanitized, "--expose-gc", "test/support/drive-addon.mjs", addon], { env });
  const [clean, overrun, overflow] = [drive(), drive({ PLANTED_FAULT: "a" }), drive({ PLANTED_FAULT: "u" })];
  t.deepEqual([await clean.ended, clean.output], [0, "done\n"]);
  for (const program of [overrun, overflow]) {
    t.not(await program.ended, 0);
    t.regex(program.stderr, reported);
  }
  t.regex(overrun.stderr, /heap-buffer-overflow/);
  t.regex(overflow.stderr, /signed integer overflow/);
});

test("a daemon on that addon probes, carries a slice, fails over and stops with no report", async (t) => {
  const { alpha, bravo } = await stoppedSites(t, ["--ceiling-kbps", "20000"], { wans: 4, ipv6: true });
  const { nextHop, ipv6 } = bravo.wan("net1");
  const tracked = (method) => ({ track: { method, targets: [beacon.ipv4] } });
  bravo.configure({
    wans: {
      net1: { uploadKbps: 100_000, nextHop: [nextHop, ipv6.nextHop] },
      net2: { track: { method: "arp" } },
      net4: tracked("tcp"),
      net5: tracked("udp"),
    },
  });
  const daemon = bravo.pod.start([...sanitized, join(folder, "dist/slicegate.js"), "run", ...daemonFlags(bravo)]);
  bravo.daemon = daemon;
  await alpha.start();
  await bravo.until("each kind of probe is answered", ({ wans }) => wans.filter(({ rttMs }) => rttMs).length === 5);
  t.true(readFileSync(`/proc/${daemon.pid}/maps`, "utf8").includes(addon));
  await bravo.untilGatewaysUp();
  await bravo.wan("net1").loseCarrier();
  await bravo.until("it has failed over", (status) => activeWan(status) === "net2");
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.is(await daemon.stop(), 0);
  t.notRegex(daemon.output, reported);
});
