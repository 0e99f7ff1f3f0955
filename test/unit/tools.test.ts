import { spawnSync } from "node:child_process";
import test from "ava";
import { SendWindow } from "../../gateway/daemon/speedtest/streams.ts";
import { runResult, suggestionsFrom } from "../../gateway/daemon/speedtest/verdict.ts";
import { missingPorts } from "../../gateway/doctor/tunnel-services.ts";
import { cli } from "../support/offline.ts";

const spare = { isAtCeiling: false, isCpuBound: false };

function resultOf({ own, peer, ...measured } = {}) {
  const usual = { rateKbps: 9000, lineKbps: 10_456, bytes: 1, isSteady: true, idleRttMs: 20, loadedRttMs: 160 };
  return runResult({ ...usual, ...measured, end: { ...spare, ...own } }, { ...spare, ...peer }, 150);
}

test("a speed test suggests a rate only if a line was the limit", (t) => {
  const cases = [
    [{}, "eitherLine", 9930],
    [{ peer: { isAtStatedRate: false } }, "line", 9930],
    [{ peer: { isAtCeiling: true } }, "ceiling"],
    [{ own: { isAtStatedRate: true } }, "statedRate"],
    [{ peer: { isAtStatedRate: true } }, "peerStatedRate"],
    [{ own: { isCpuBound: true } }, "cpu"],
    [{ peer: { isCpuBound: true } }, "peerCpu"],
    [{ peer: { isCpuBound: undefined } }, "unknown"],
    [{ isSteady: false }, "tooShort"],
    [{ loadedRttMs: 22 }, "unknown"],
    [{ reverseKbps: 800 }, "eitherLine", 9930],
    [{ reverseKbps: 15_000 }, "unknown"],
  ];
  for (const [given, limit, kbps] of cases) {
    const upload = resultOf(given);
    t.deepEqual([upload.limit, suggestionsFrom([{ wan: "net1", upload }], ["net1"])[0]?.kbps], [limit, kbps]);
  }
  const faster = resultOf({ lineKbps: 50_000, own: { isCpuBound: true } });
  const paths = [resultOf(), faster].map((upload) => ({ wan: "net1", upload }));
  t.deepEqual(suggestionsFrom(paths, ["net1"]), []);
});

test("a speed test's window fills a short line and a long one, and keeps their queues short", (t) => {
  for (const [bytesPerMs, rttMs] of [
    [125, 20],
    [12_500, 20],
    [2500, 600],
  ]) {
    const window = new SendWindow(150);
    const passed = [];
    for (let nowMs = 0; nowMs < 15_000; nowMs++) {
      if (nowMs >= rttMs && nowMs % 5 === 0) window.onAck(passed[nowMs - rttMs], nowMs);
      if (window.roomBytes > 0) window.onWrite(window.roomBytes, nowMs);
      passed.push(Math.min(window.sentBytes, (passed.at(-1) ?? 0) + bytesPerMs));
    }
    t.is(passed.at(-1) - passed.at(-3001), 3000 * bytesPerMs);
    t.true((window.sentBytes - passed.at(-1)) / bytesPerMs <= 170);
  }
});

test("doctor names the ports of a server that no Service of its pod has", (t) => {
  const labels = new Map([["app", "gateway"]]);
  const paths = [30_001, 30_002].map((port) => ({ port, protocol: "udp", state: "down" }));
  const status = { wans: [], gateways: [{ name: "red-cloud-shop", role: "Server", peer: "shop", paths }] };
  const service = (ports, app = "gateway") => ({
    metadata: { name: "slicegate" },
    spec: { type: "NodePort", selector: { app }, ports },
  });
  const [first, second] = paths.map(({ port }) => ({ port, protocol: "UDP" }));
  t.deepEqual(missingPorts(status, [service([first, second])], labels), []);
  t.like(missingPorts(status, [service([first, { port: second.port }]), service([second], "other")], labels), [
    { outcome: "error", message: "shop dials udp port 30002, which no Service of this pod has: slicegate." },
  ]);
  t.like(missingPorts(status, [], labels), [{ outcome: "warning" }]);
  t.deepEqual(missingPorts({ ...status, wans: [{}] }, [], labels), []);
});

test("bash completes commands, flags and their values", (t) => {
  const script = cli(["completion", "bash"]).stdout;
  const complete = (...words) => {
    const call = `COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _slicegate slicegate "\${@: -1}" "\${@: -2:1}"; echo "\${COMPREPLY[*]}"`;
    return spawnSync("bash", ["-c", `${script}\n${call}`, "bash", "slicegate", ...words], {
      encoding: "utf8",
    }).stdout.trim();
  };
  t.is(complete("und"), "undrain");
  t.is(complete("drain", "--no"), "--no-wait");
  t.regex(complete("drain", "l"), /\blo\b/);
  t.is(complete("run", "--engine", ""), "openvpn builtin");
  t.is(complete("run", "--engine", "=", "b"), "builtin");
  t.is(complete("check", "--config", "package.j"), "package.json");
  t.is(complete("completion", "z"), "zsh");
});
