import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { promisify } from "node:util";
import test from "ava";
import { slicegate } from "../../deploy/lab/cli.ts";
import { speedtestNotes } from "../../gateway/cli/speedtest.ts";
import { SendWindow } from "../../gateway/daemon/speedtest/streams.ts";
import { runResult, suggestionsFrom } from "../../gateway/daemon/speedtest/verdict.ts";
import { missingPorts } from "../../gateway/doctor/tunnel-services.ts";
import { wanDeviceNamed } from "../../gateway/status/wan-lookup.ts";
import { shellWord } from "../../native/process/quoting.ts";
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
    [{ reverseKbps: 15_000 }, "reverseTraffic"],
  ];
  for (const [given, limit, kbps] of cases) {
    const upload = resultOf(given);
    t.deepEqual([upload.limit, suggestionsFrom([{ wan: "net1", upload }], ["net1"])[0]?.kbps], [limit, kbps]);
  }
  const faster = resultOf({ lineKbps: 50_000, own: { isCpuBound: true } });
  const paths = [resultOf(), faster].map((upload) => ({ wan: "net1", upload }));
  t.deepEqual(suggestionsFrom(paths, ["net1"]), []);
});

test("a speed test tells of other traffic, and of a WAN that is drained", (t) => {
  const paths = [
    { id: 0, wan: "net2", upload: resultOf(), download: resultOf({ rateKbps: 4000 }) },
    { id: 1, wan: "net2", drained: true, upload: resultOf({ reverseKbps: 15_000 }) },
  ];
  t.deepEqual(speedtestNotes(paths, [{ wan: "net1", state: "drained" }], []), [
    "Path 0's download shared net2 with about 5.94 Mbit/s of other traffic, which RATE leaves out.",
    "Path 1 runs on a WAN that is drained, here or at the peer.",
    "net1 was not tested: it is drained.",
    'The WAN was busy in the other direction, which slows TCP. "slicegate top" shows who uses it.',
  ]);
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

const links = {
  wans: ["net1", "net2"].map((device, index) => ({ device, name: [device, "lte"][index] })),
  interfaces: [
    { name: "net1", network: "fibre-net", role: "wan" },
    { name: "net2", role: "wan" },
    { name: "net3", network: "tills", role: "lan" },
  ],
};

test("a WAN is found by its device, its name or its network, and another name is told for what it is", (t) => {
  t.deepEqual(
    ["net2", "lte", "fibre-net"].map((name) => wanDeviceNamed(name, links)),
    ["net2", "net2", "net1"],
  );
  const refusal = (name, given = links) => t.throws(() => wanDeviceNamed(name, given)).message;
  t.is(refusal("net3"), "net3 is a LAN, not a WAN. The WANs are net1, net2, lte, fibre-net.");
  t.regex(refusal("tills"), /^tills is a LAN/);
  t.regex(refusal("fibre-nett"), /^There is no WAN "fibre-nett"\. Did you mean "fibre-net"/);
  const shared = links.interfaces.map((one) => ({ ...one, network: "pnet" }));
  t.regex(refusal("pnet", { ...links, interfaces: shared }), /several WANs.*: net1, net2\.$/);
});

test("bash completes commands, flags and their values, and asks the daemon for names", async (t) => {
  const gateways = ["cloud", "$(echo expanded)"].map((peer) => ({ name: "red-shop", peer }));
  const daemon = createServer((_, response) =>
    response.end(JSON.stringify({ ...links, gateways, slices: [{ name: "red" }] })),
  );
  await once(daemon.listen(0, "127.0.0.1"), "listening");
  t.teardown(() => daemon.close());
  const env = { ...process.env, SLICEGATE_LISTEN: `127.0.0.1:${daemon.address().port}` };
  const script = `slicegate() { ${slicegate().map(shellWord).join(" ")} "$@"; }\n${cli(["completion", "bash"]).stdout}`;
  const complete = async (...words) => {
    const call = `COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _slicegate slicegate "\${@: -1}" "\${@: -2:1}"; echo "\${COMPREPLY[*]}"`;
    const args = ["-c", `${script}\n${call}`, "bash", "slicegate", ...words];
    return (await promisify(execFile)("bash", args, { env })).stdout.trim();
  };
  t.is(await complete("und"), "undrain");
  t.is(await complete("comp"), "completion");
  t.is(await complete("drain", "--no"), "--no-wait");
  t.is(await complete("drain", ""), "net1 net2 lte fibre-net");
  t.is(await complete("speedtest", "--peer", ""), "cloud");
  t.is(await complete("top", "--slice", ""), "red");
  t.is(await complete("history", "--object", ""), "net1 lte net2 red-shop cloud");
  t.regex(await complete("explain", "--interface", "l"), /\blo\b/);
  t.is(await complete("run", "--engine", ""), "openvpn builtin");
  t.is(await complete("run", "--engine", "=", "b"), "builtin");
  t.is(await complete("check", "--config", "package.j"), "package.json");
  t.is(await complete("completion", "z"), "zsh");
});
