import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { pings, PingStream, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import {
  afterPass,
  codes,
  editResources,
  hasProblem,
  kernelState,
  oneSite,
  setQos,
  tunnelsOf,
  stoppedSites,
  twoSites,
} from "../support/lab.ts";
import test from "../support/serial.ts";

const shaped = ["--ceiling-kbps", "20000", "--guaranteed-kbps", "10000", "--dscp", "AF11"];

/** Every change that the kernel announces in the pod. Its own marker changes prove that each monitor is listening. */
async function watchWrites(pod) {
  const monitors = [
    ["ip", "monitor", "link", "address", "route", "rule"],
    ["tc", "monitor"],
    ["nft", "monitor"],
  ].map((command) => pod.start(["stdbuf", "-oL", ...command]));
  const mark = (number) =>
    until("the monitors", async () => {
      await pod.run(
        "sh",
        "-ec",
        `
        ip route add blackhole 203.0.113.${number} table 7777; ip route delete 203.0.113.${number} table 7777
        tc qdisc add dev lo root handle 7777: pfifo limit ${number}; tc qdisc delete dev lo root
        nft 'add table inet t7777_${number}; delete table inet t7777_${number}' >/dev/null`,
      );
      return monitors.every(({ stdout }) => stdout.includes(String(number)));
    });
  await mark(241);
  return async () => {
    await mark(242);
    return monitors.flatMap(({ stdout }) => stdout.split("\n")).filter((line) => !/7777|dev lo|^#|^$/.test(line));
  };
}

test("a second pass writes nothing, and the same check sees a pass that does", async (t) => {
  const { bravo } = await twoSites(t, shaped);
  await until(
    "IPv6 autoconfiguration to end",
    async () => !(await bravo.pod.run("ip", "address")).includes("tentative"),
  );
  // The history is appended to as time passes.
  const stateTimes = () =>
    readdirSync(bravo.files.state)
      .filter((name) => !name.startsWith("history."))
      .map((name) => statSync(join(bravo.files.state, name)).ctimeMs);
  await afterPass(bravo);
  const before = stateTimes();
  const writes = await watchWrites(bravo.pod);
  const counts = async () => (await bravo.status()).kernel;
  const { audits } = await counts();
  await afterPass(bravo);
  t.true((await counts()).audits >= audits + 2, "a touched file asks for an audit");
  t.deepEqual(await writes(), []);
  t.deepEqual(stateTimes(), before);
  t.regex(await bravo.cli("plan").succeeds(), /The kernel holds what is desired: \d+ objects/);

  const later = await watchWrites(bravo.pod);
  bravo.configure({ wans: { net2: { uploadKbps: 50_000 } } });
  await afterPass(bravo);
  t.regex((await later()).join("\n"), /Deleted.*lookup 21001[^]*class htb[^]*add rule inet slicegate/);

  // An edit that meets a due audit is part of it, so this may take more than one.
  let bandwidthGuaranteedKbps = 3000;
  await until("an edit to be applied by a pass that is no audit", async () => {
    const earlier = await counts();
    setQos(bravo, { bandwidthGuaranteedKbps: ++bandwidthGuaranteedKbps });
    const { kernel } = await bravo.until(
      "a pass",
      ({ kernel }) => kernel.fileChanges.passed > earlier.fileChanges.read,
    );
    return kernel.passes > earlier.passes && kernel.audits === earlier.audits;
  });
  t.regex(await bravo.pod.run("tc", "class", "show", "dev", "net2"), RegExp(`rate ${bandwidthGuaranteedKbps}Kbit`));
});

for (const signal of ["SIGTERM", "SIGKILL"]) {
  test(`after ${signal} the next start adopts the kernel's state, and LAN traffic never stops`, async (t) => {
    const { alpha, bravo } = await twoSites(t, shaped);
    const lasting = async () =>
      (await bravo.pod.run("sh", "-c", "nft --handle --stateless list ruleset; ip -o link | cut -d: -f1,2")).trim();
    const before = await lasting();
    const processes = tunnelsOf(bravo.daemon);
    const stream = new PingStream(bravo.lan.host, beacon.ipv4);
    await stream.flows();
    t.is(await bravo.daemon.stop(signal), signal === "SIGTERM" ? 0 : -1);
    await until(
      "OpenVPN to end with the daemon",
      async () => !(await bravo.pod.run("ss", "-uanp")).match(new RegExp(`pid=(${processes.join("|")}),`)),
    );
    await bravo.start();
    await bravo.untilGatewaysUp();
    await stream.flows();
    t.is((await stream.stop()).lost, 0);
    t.is(await lasting(), before);
    t.true(await untilPings(bravo.app.host, alpha.app.address));
  });
}

test("what another program removes is put back", async (t) => {
  const { alpha, bravo } = await twoSites(t, shaped);
  const damages = [
    "nft flush ruleset",
    "nft flush chain inet slicegate $(nft list ruleset | grep -om1 'policy_[0-9a-f]*')",
    "ip rule flush protocol 83",
    "ip route flush table all protocol 83",
    "tc qdisc delete dev slg1 root",
    "ip link delete slg1",
  ];
  for (const damage of damages) {
    await bravo.pod.run("sh", "-c", damage);
    await until(`repair after ${damage}`, async () => (await bravo.get("/v1/plan")).inSync, 20_000);
    t.true(await untilPings(bravo.lan.host, beacon.ipv4));
    t.true(await untilPings(bravo.app.host, alpha.app.address));
  }
  await bravo.untilGatewaysUp();
});

test("editing and removing a resource file applies live", async (t) => {
  const { alpha, bravo } = await twoSites(t, shaped);
  editResources(alpha, "WorkerSliceGateway", ({ spec }) => (spec.localGatewayConfig.nodePorts = [31001]));
  editResources(bravo, "WorkerSliceGateway", ({ spec }) => (spec.remoteGatewayConfig.nodePorts = [31001]));
  for (const site of [alpha, bravo]) {
    await site.until(
      "the new port is up",
      ({ gateways: [{ state, paths }] }) => state === "up" && paths.map(({ port }) => port).join() === "31001",
    );
  }
  t.true(await pings(bravo.app.host, alpha.app.address));

  const file = join(bravo.files.resources, "red.yaml");
  const text = readFileSync(file, "utf8");
  rmSync(file);
  await bravo.until("the slice is gone", ({ gateways, slices }) => gateways.length + slices.length === 0);
  await until("OpenVPN to end", () => tunnelsOf(bravo.daemon).length === 0);
  await afterPass(bravo);
  const left = await kernelState(bravo.pod);
  t.notRegex(left, /slg|path_/);
  t.regex(left, /to 10\.1\.0\.0\/16 unreachable/, "its subnet stays closed");
  t.false(await pings(bravo.app.host, alpha.app.address));

  writeFileSync(file, text);
  t.true(await untilPings(bravo.app.host, alpha.app.address));
});

test("a bad edit is a problem, and the last good version runs on, also across a restart", async (t) => {
  const { alpha, bravo } = await twoSites(t, shaped);
  const processes = tunnelsOf(bravo.daemon);
  const file = join(bravo.files.resources, "red.yaml");
  const good = readFileSync(file, "utf8");
  const edits = [
    [
      "value-invalid",
      () => editResources(bravo, "WorkerSliceGateway", ({ spec }) => (spec.gatewayHostType = "Cleint")),
    ],
    [
      "subnet-refused",
      () =>
        editResources(
          bravo,
          "WorkerSliceGateway",
          ({ spec }) => (spec.remoteGatewayConfig.gatewaySubnet = "192.168.11.0/24"),
        ),
    ],
    [
      "subnet-refused",
      () => editResources(bravo, "WorkerSliceConfig", ({ spec }) => (spec.sliceSubnet = "10.0.0.0/8")),
    ],
    ["syntax-invalid", () => writeFileSync(file, "kind: [unclosed\n")],
  ];
  for (const [code, edit] of edits) {
    writeFileSync(file, good);
    await bravo.until("there is no problem", ({ problems }) => problems.length === 0);
    edit();
    const { problems } = await bravo.until(`it has ${code}`, hasProblem(code));
    t.regex(problems[0].message, /red\.yaml:\d+: .*The last good version stays in use/);
    t.true(await pings(bravo.app.host, alpha.app.address));
  }
  writeFileSync(bravo.files.settings, "wans: { net1: { metrc: 1 } }");
  writeFileSync(bravo.files.annotations, 'k8s.plugin.opnfv.org/nfn-network="{"');
  await bravo.until("all three are bad", ({ problems }) => problems.length === 3);
  t.deepEqual(tunnelsOf(bravo.daemon), processes);
  t.is(await bravo.cli("status").ended, 1);

  await bravo.daemon.stop();
  await bravo.cli("cleanup", "--state-dir", bravo.files.state).succeeds();
  await bravo.start();
  t.deepEqual(codes(await bravo.untilGatewaysUp()), ["key-unknown", "syntax-invalid", "syntax-invalid"]);
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.true(await pings(bravo.lan.host, beacon.ipv4));
  t.is(statSync(bravo.files.state).mode & 0o777, 0o700);
});

test("cleanup leaves the kernel as it was, with other programs' state in it", async (t) => {
  const { alpha, bravo } = await stoppedSites(t, shaped);
  await bravo.pod.ip(
    "rule add priority 21020 from 192.168.99.0/24 lookup 21001",
    "route add blackhole 192.168.98.0/24 table 21001",
  );
  await bravo.pod.nft("table inet other { chain input { type filter hook input priority 0; tcp dport 23 drop; }; }");
  await bravo.pod.sysctl({ "net/ipv4/conf/net1/rp_filter": 1 });
  const before = await kernelState(bravo.pod);
  await startSites(alpha, bravo);
  t.not(await kernelState(bravo.pod), before);

  const refused = bravo.cli("cleanup", "--state-dir", bravo.files.state);
  t.is(await refused.ended, 1);
  t.regex(refused.stderr, /Stop it first/);
  await bravo.daemon.stop();
  t.regex(
    await bravo.cli("cleanup", "--state-dir", bravo.files.state).succeeds(),
    /Removed \d+ objects and restored \d+ sysctls/,
  );
  t.is(await kernelState(bravo.pod), before);
  t.regex(await bravo.cli("cleanup", "--state-dir", bravo.files.state).succeeds(), /Removed 0 objects/);
});

test("plan shows what a run would change, and changes nothing", async (t) => {
  const { bravo } = await stoppedSites(t, shaped);
  const plan = () => bravo.cli("plan", ...bravo.inputFlags, "--state-dir", bravo.files.state).succeeds();
  const before = await kernelState(bravo.pod);
  t.regex(
    await plan(),
    /^\+ device slg1 [^]*^\+ route +0\.0\.0\.0\/0 via 198\.51\.100\.1 dev net1[^]*^~ sysctl net\.ipv4\.ip_forward=1\n +was +net\.ipv4\.ip_forward=0/m,
  );
  t.is(await kernelState(bravo.pod), before);

  await (await bravo.start()).stop();
  await bravo.pod.ip("route add blackhole 192.168.98.0/24 table 21001 protocol 83 metric 20");
  t.regex(await plan(), /^- route +\w+ 192\.168\.98\.0\/24 table 21001/m);
});

test("the claimed numbers can be moved while it runs, and nothing stays under the old ones", async (t) => {
  const { alpha, bravo } = await twoSites(t, shaped);
  const kernel = {
    nftTable: "slicegate_b",
    routeProtocol: 99,
    firstTable: 5000,
    firstRulePriority: 3000,
    wanMarkMask: "0xfc",
    sliceMarkMask: "0xffe00000",
  };
  bravo.configure({ kernel });
  await afterPass(bravo);
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.true(await untilPings(bravo.lan.host, beacon.ipv4));
  t.notRegex(await kernelState(bravo.pod), /proto 83|inet slicegate \{|\b21\d\d\d\b/);
  await bravo.untilGatewaysUp();
});

test("a state file from a newer release is neither used nor overwritten, and a damaged one is made again", async (t) => {
  const { site } = await oneSite(t);
  await (await site.start()).stop();
  const [newer, damaged] = ["site.json", "sources.json"].map((name) => join(site.files.state, name));
  t.is(JSON.parse(readFileSync(newer, "utf8")).format, 1);
  writeFileSync(newer, '{"format":2}');
  writeFileSync(damaged, '{"format":1,"tex');
  await site.start();
  t.deepEqual(codes(await site.status()), ["state-unusable", "state-unusable"]);
  t.is(readFileSync(newer, "utf8"), '{"format":2}');
  t.is(JSON.parse(readFileSync(damaged, "utf8")).format, 1);
  t.true(await pings(site.lan.host, beacon.ipv4));
});
