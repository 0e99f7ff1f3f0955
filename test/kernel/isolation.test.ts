import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { pairArguments, startSites } from "../../deploy/lab/topology.ts";
import { connect, pings, serve } from "../../deploy/lab/traffic.ts";
import { afterPass, editResources, hasProblem, stoppedSites, twoSites } from "../support/lab.ts";
import { runPairOnce } from "../support/pair-once.ts";
import { addSettings } from "../support/paths.ts";
import test, { testOnce } from "../support/serial.ts";
import { secretFiles, startStockClient } from "../support/stock-openvpn.ts";
import { marker, markerFlags, watchDevice, watchForClearText } from "../support/wire.ts";

/** Sends to the peer's app from the slice, the pod itself and the LAN, and gives what left the site unencrypted. */
async function leaks(site, peer) {
  const watch = await watchForClearText(site);
  const [reached] = await Promise.all(
    [site.app.host, site.pod, site.lan.host].map((host) => pings(host, peer.app.address, ...markerFlags)),
  );
  return { reached, leaked: await watch.finish() };
}

test("nothing for the slice leaves in clear text, whatever state its tunnel is in", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  t.deepEqual(await leaks(bravo, alpha), { reached: true, leaked: [] }, "tunnel up");

  await alpha.daemon.stop();
  await bravo.until("the gateway is down", ({ gateways }) => gateways[0].state === "down");
  t.deepEqual(await leaks(bravo, alpha), { reached: false, leaked: [] }, "peer gone");

  await bravo.daemon.stop();
  t.deepEqual(await leaks(bravo, alpha), { reached: false, leaked: [] }, "daemon stopped");

  rmSync(bravo.files.state, { recursive: true });
  editResources(bravo, "WorkerSliceGateway", ({ spec }) => (spec.remoteGatewayConfig.vpnIp = "nonsense"));
  editResources(bravo, "WorkerSliceConfig", ({ spec }) => (spec.qosProfileDetails.dscpClass = "nonsense"));
  await bravo.start();
  t.is((await bravo.status()).gateways[0].state, "invalid");
  t.deepEqual(await leaks(bravo, alpha), { reached: false, leaked: [] }, "slice invalid");
});

testOnce("either guard alone holds, and with both gone the same check sees the leak", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const dropRules = () => bravo.pod.run("sh", "-c", "ip rule flush protocol 83");
  const dropFilter = () => bravo.pod.nft("delete table inet slicegate");
  for (const drop of [dropRules, dropFilter]) {
    await (await bravo.start()).stop();
    await drop();
    t.deepEqual((await leaks(bravo, alpha)).leaked, []);
  }
  await dropRules();
  t.true((await leaks(bravo, alpha)).leaked.includes(`${bravo.app.address} > ${alpha.app.address}`));
});

test("a peer reaches the slice and nothing else", async (t) => {
  const { internet, alpha, bravo } = await twoSites(t);
  // The peer keeps its tunnel but does none of its own filtering, and routes all of alpha's networks into it.
  bravo.daemon.signal("SIGSTOP");
  await bravo.pod.nft("delete table inet slicegate");
  const others = [
    alpha.lan.address,
    alpha.node.address,
    beacon.ipv4,
    alpha.addresses.lan,
    alpha.addresses.cluster,
    "169.254.64.9",
  ];
  await bravo.pod.ip(
    "rule add priority 10 iif net0 lookup 10",
    "route add default dev slg1 table 10",
    "link delete slg2",
  );
  for (const host of [alpha.pod, alpha.lan.host, alpha.node.host, internet, alpha.app.host]) await serve(host, 22);

  t.is(await connect(bravo.app.host, alpha.app.address, 22), bravo.app.address);
  t.true(await pings(bravo.app.host, alpha.addresses.slice));
  const watch = await watchForClearText(alpha);
  const arrivals = await watchDevice(alpha.lan.host, "eth0", alpha.addresses.lan, `src ${bravo.app.address}`);
  const attempts = others.flatMap((address) => [
    pings(bravo.app.host, address, ...markerFlags),
    connect(bravo.app.host, address, 22),
  ]);
  attempts.push(...[22, 8701].map((port) => connect(bravo.app.host, alpha.addresses.slice, port)));
  t.deepEqual((await Promise.all(attempts)).filter(Boolean), []);
  t.deepEqual([...(await watch.finish()), ...(await arrivals.finish())], []);
});

test("a server's packet with a source outside its subnet is not delivered", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  const sources = [alpha.app.address, "10.1.32.5", "10.1.16.77", "192.168.77.1"];
  await alpha.pod.ip(...sources.slice(1).map((source) => `address add ${source}/32 dev lo`));
  const watch = await watchDevice(bravo.app.host, "eth0", bravo.addresses.slice, "icmp[icmptype] == icmp-echo");
  // An OpenVPN client does not check sources, so only bravo's filter can stop these.
  // Without alpha's table no probe is answered, so bravo stands still too, or it would give the tunnels up.
  for (const site of [alpha, bravo]) site.daemon.signal("SIGSTOP");
  await alpha.pod.nft("delete table inet slicegate");
  await Promise.all(sources.slice(1).map((source) => pings(alpha.pod, bravo.app.address, "-I", source)));
  await pings(alpha.app.host, bravo.app.address);
  t.deepEqual([...new Set((await watch.finish()).map(({ source }) => source))], [alpha.app.address]);
});

testOnce("the tunnel address answers ICMP and port 5000 only", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  await alpha.start();
  const { port } = (await alpha.status()).gateways[0].paths[0];
  await startStockClient(bravo, secretFiles(bravo).ovpnConfigFile, { address: alpha.wan("net1").address, port });
  t.true(await pings(bravo.pod, "10.1.255.1"));
  t.not(await connect(bravo.pod, "10.1.255.1", 5000), undefined);
  t.is(await connect(bravo.pod, "10.1.255.1", 8701), undefined);
});

testOnce("a slice reaches the internet through a WAN, and neither the LAN nor the cluster", async (t) => {
  const { internet, alpha } = await stoppedSites(t);
  await alpha.start();
  await serve(internet, 80);
  t.is(await connect(alpha.app.host, beacon.ipv4, 80), alpha.wan("net1").address);
  await internet.ip(`route add 10.1.0.0/20 via ${alpha.wan("net1").address}`);
  const watch = await watchDevice(
    alpha.app.host,
    "eth0",
    alpha.addresses.slice,
    "icmp[icmptype] == icmp-echo and inbound",
  );
  const crossings = [
    ...[alpha.lan, alpha.node].map(({ address }) => pings(alpha.app.host, address)),
    ...[alpha.lan.host, alpha.node.host, internet].map((host) => pings(host, alpha.app.address)),
  ];
  t.false((await Promise.all(crossings)).includes(true));
  t.deepEqual(await watch.finish(), []);
});

test("two slices with one subnet stay apart, and both reach one host beyond a WAN", async (t) => {
  const { lab, internet, alpha, bravo } = await stoppedSites(t);
  const siteFlags = [alpha, bravo].flatMap((site) => ["--site", `${site.name}=${site.wan("net1").address}`]);
  await lab
    .start(slicegate("pair", "--slice", "blue", ...siteFlags, "--out", join(lab.folder, "resources")))
    .succeeds();
  const blue = {};
  for (const site of [alpha, bravo]) {
    const host = (blue[site.name] = await lab.host(`${site.name}-blue`));
    await lab.link(
      { host: site.pod, device: "net7", addresses: [`${site.addresses.slice}/20`] },
      { host, device: "eth0", addresses: [`${site.app.address}/20`] },
    );
    await host.ip(`route add default via ${site.addresses.slice}`);
    site.configure({ slices: { red: { interface: "net0" }, blue: { interface: "net7" } } });
  }
  await startSites(alpha, bravo);
  await serve(alpha.app.host, 80, "echo red");
  await serve(blue.alpha, 80, "echo blue");
  const red = await watchDevice(alpha.app.host, "eth0", alpha.addresses.slice);
  t.true(await pings(blue.bravo, alpha.app.address, ...markerFlags));
  t.is(await connect(bravo.app.host, alpha.app.address, 80), "red");
  t.is(await connect(blue.bravo, alpha.app.address, 80), "blue");
  t.false((await red.finish()).some(({ bytes }) => bytes.includes(marker)));

  await serve(alpha.pod, 81, "echo gateway");
  for (const host of [alpha.app.host, blue.alpha]) t.is(await connect(host, alpha.addresses.slice, 81), "gateway");

  // The same address, port and destination at once: only their zones tell these connections apart.
  await serve(internet, 7, "read word; sleep 0.3; echo $word");
  const echoes = [alpha.app.host, blue.alpha].map((host) =>
    host
      .start(["socat", "-t", "10", "-", `TCP:${beacon.ipv4}:7,sourceport=40000,connect-timeout=5`], {
        input: `${host.name}\n`,
      })
      .succeeds(),
  );
  t.deepEqual(await Promise.all(echoes), ["alpha-app\n", "alpha-blue\n"]);
});

testOnce("an accident on the host neither opens the slice nor joins it to the LAN", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  const staysClosed = async (reached, what) => {
    await afterPass(bravo);
    t.deepEqual(await leaks(bravo, alpha), { reached, leaked: [] }, what);
    t.false(await pings(bravo.app.host, bravo.lan.address), what);
  };
  await bravo.pod.ip("address add 172.20.0.1/24 dev net0");
  await staysClosed(true, "the attachment gains a second address");

  await bravo.pod.ip("address delete 172.20.0.1/24 dev net0", "address add 10.1.200.2/30 dev net2");
  await staysClosed(true, "a WAN is given an address inside the slice, which runs on");
  t.true(await pings(bravo.app.host, beacon.ipv4), "the apps keep their way out");

  await bravo.pod.ip("address delete 10.1.200.2/30 dev net2");
  bravo.configure({ slices: { red: { interface: "net0" } } });
  rmSync(join(bravo.files.resources, "red.yaml"));
  await bravo.until("the slice is gone", ({ slices }) => slices.length === 0);
  await afterPass(bravo);
  const watch = await watchForClearText(bravo);
  t.deepEqual(
    await Promise.all([alpha.app, bravo.lan].map(({ address }) => pings(bravo.app.host, address, ...markerFlags))),
    [false, false],
  );
  t.deepEqual(await watch.finish(), []);
});

testOnce("with its state lost and a resource file broken, the daemon leaves the guards as they stand", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  await (await bravo.start()).stop();
  rmSync(bravo.files.state, { recursive: true });
  const file = join(bravo.files.resources, "red.yaml");
  const good = readFileSync(file, "utf8");
  writeFileSync(file, good.replaceAll("  sliceName", "\tsliceName"));
  bravo.daemon = bravo.cli("run", ...bravo.inputFlags, "--state-dir", bravo.files.state);
  t.false((await bravo.until("it holds back", ({ kernel }) => kernel.passes > 0)).ready);
  t.deepEqual((await leaks(bravo, alpha)).leaked, []);
  writeFileSync(file, good);
  await bravo.until("it is ready", ({ ready }) => ready);
});

testOnce("a shared LAN and an attachment with the same addresses stay in their own slices", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  await runPairOnce(lab, [...pairArguments([alpha, bravo], "blue"), "--port", "31000"]);
  const allow = [
    { from: "bravo", to: "gateway", port: 22 },
    { from: "bravo", to: "10.1.0.0/20" },
  ];
  addSettings(alpha, { slices: { blue: { share: [{ subnet: "192.168.10.0/24", as: "10.1.9.0/24" }], allow } } });
  addSettings(bravo, { slices: { blue: { share: [{ subnet: "192.168.11.0/24", as: "10.1.25.0/24" }] } } });
  for (const site of [alpha, bravo]) addSettings(site, ({ slices }) => (slices.red = { interface: "net0" }));
  await startSites(alpha, bravo);
  await Promise.all([
    serve(alpha.app.host, 80, "echo red"),
    serve(alpha.lan.host, 80, "echo blue"),
    serve(alpha.pod, 22),
  ]);
  const hosts = [bravo.app.host, bravo.lan.host];
  const arping = hosts[0].start(["busybox", "arping", "-c", "1", "-w", "1", "-I", "eth0", bravo.addresses.slice]);
  await arping.ended;
  t.regex(arping.stdout, /Unicast reply/, "the second slice's attachment finds its gateway");
  t.deepEqual(await Promise.all(hosts.map((host) => connect(host, "10.1.9.10", 80))), ["red", "blue"]);
  // The gateway's own replies go to one address in both slices.
  t.deepEqual(await Promise.all([pings(hosts[0], "10.1.0.1"), pings(hosts[1], "10.1.9.1")]), [true, true]);
  t.is(await connect(bravo.lan.host, "10.1.9.1", 22), "10.1.25.10");

  addSettings(alpha, ({ slices }) => (slices.blue.allow[0].protocol = "udp"));
  const { problems } = await alpha.until("it refuses UDP", hasProblem("value-invalid"));
  t.regex(problems[0].message, /slice red has the same addresses/);
});
