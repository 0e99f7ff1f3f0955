// What stays closed when inputs go, and before they come. test/unit/removal.test.ts has every order of removals.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { writeWhole } from "../../deploy/lab/site.ts";
import { connect, pings, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { advertise } from "../support/advert.ts";
import { holdableNft } from "../support/holdable-nft.ts";
import { afterPass, codes, oneSite, readDocuments, stoppedSites, writeDocuments } from "../support/lab.ts";
import { openFlow, serveMirror } from "../support/multi-wan.ts";
import { sdewan } from "../support/offline.ts";
import { addSettings } from "../support/paths.ts";
import test from "../support/serial.ts";
import { markerFlags, watchDevice, watchForClearText } from "../support/wire.ts";

/** Tries each way into and out of the site's attachment. */
async function openings(site, peer, senders = [site.app.host, site.pod, site.lan.host]) {
  const watch = await watchForClearText(site);
  const [lanToApp, appToLan, internet] = await Promise.all([
    pings(site.lan.host, site.app.address),
    pings(site.app.host, site.lan.address),
    pings(site.app.host, beacon.ipv4),
    ...senders.map((host) => pings(host, peer.app.address, ...markerFlags)),
  ]);
  return { leaks: (await watch.finish()).length > 0, lanToApp, appToLan, internet };
}

const closed = { leaks: false, lanToApp: false, appToLan: false, internet: true };

test("an attachment stays closed without its gateway and its slice, across restarts, until it is released", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  await serveMirror(internet, 80);
  await bravo.start();
  const flow = await openFlow(bravo.app.host, 80);
  const file = join(bravo.files.resources, "red.yaml");
  const configs = readDocuments(file).filter(({ kind }) => kind === "WorkerSliceConfig");
  writeDocuments(file, [{ ...configs[0], spec: { sliceName: "red", sliceSubnet: "10.1.0.0/16" } }]);
  await afterPass(bravo);
  t.deepEqual((await bravo.status()).gateways, []);
  t.deepEqual(await openings(bravo, alpha), closed, "no gateway");

  rmSync(file);
  addSettings(bravo, { lans: ["net0"] });
  await afterPass(bravo);
  t.like(await bravo.status(), { slices: [], problems: [{ code: "device-closed", object: "Interface/net0" }] });
  t.deepEqual(await openings(bravo, alpha), closed, "no slice");
  await flow.flows();

  await bravo.daemon.stop();
  await bravo.cli("cleanup", "--state-dir", bravo.files.state).succeeds();
  await bravo.start();
  t.deepEqual(await openings(bravo, alpha), closed, "an empty kernel");

  await bravo.daemon.stop();
  rmSync(bravo.files.state, { recursive: true });
  await bravo.start();
  t.deepEqual(await openings(bravo, alpha), closed, "an empty state directory");

  bravo.daemon.signal("SIGSTOP");
  await bravo.pod.nft("delete table inet slicegate");
  t.false((await openings(bravo, alpha)).leaks, "the routing rules alone");
  bravo.daemon.signal("SIGCONT");

  addSettings(bravo, { release: ["net0"] });
  await afterPass(bravo);
  t.deepEqual(codes(await bravo.status()), []);
  t.deepEqual(await openings(bravo, alpha), { leaks: true, lanToApp: true, appToLan: true, internet: true });
});

test("a WAN that no input makes one any more is shown as closed, and forwards nothing", async (t) => {
  const { internet, site } = await oneSite(t);
  await site.start();
  const { address, nextHop } = site.wan("net2");
  await internet.ip(`route add ${site.lan.address}/32 via ${address} src ${nextHop}`);
  addSettings(site, { wans: { net1: { nextHop: site.wan("net1").nextHop } }, lans: ["net3"] });
  writeWhole(site.files.annotations, "");
  await afterPass(site);
  const { interfaces } = await site.status();
  t.is(interfaces.find(({ name }) => name === "net2").role, "closed");
  t.false(await pings(internet, site.lan.address));
  addSettings(site, { lans: ["net2", "net3"] });
  await afterPass(site);
  t.true(await pings(internet, site.lan.address));
});

test("a device that waits for its slice keeps only its way to the Internet", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const file = join(bravo.files.resources, "red.yaml");
  writeDocuments(file, [{ kind: "WorkerSliceGatway" }]);
  await bravo.start();
  t.deepEqual(await openings(bravo, alpha, [bravo.app.host]), closed, "its file is broken from the start");
  rmSync(file);
  addSettings(bravo, { slices: { red: { interface: "net0" } } });
  await afterPass(bravo);
  t.deepEqual(await openings(bravo, alpha, [bravo.app.host]), closed, "the settings name it");
});

test("router advertisements from a LAN and a slice change no role", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  await bravo.start();
  await Promise.all([bravo.lan.host, bravo.app.host].map(advertise));
  await until("both routes", async () => (await bravo.pod.run("ip", "-6", "route")).match(/proto ra/g)?.length === 2);
  await afterPass(bravo);
  const { interfaces } = await bravo.status();
  t.deepEqual(
    interfaces.map(({ name, role }) => `${name} ${role}`),
    ["net0 slice", "net1 wan", "net2 wan", "net3 lan"],
  );
  t.true(await pings(bravo.lan.host, beacon.ipv4));
  t.deepEqual(await openings(bravo, alpha), closed);
});

test("nothing leaves for a refused IPsec resource's subnet, not by an open connection either, and its probes go on", async (t) => {
  const { internet, site } = await oneSite(t);
  const remote = "203.0.113.7";
  await internet.ip(`address add ${remote}/32 dev lo`);
  await site.start();
  const ping = site.lan.host.start(["ping", "-n", "-i", "0.05", "-c", "1000", remote]);
  await ping.prints(/bytes from/);
  const spec = { remote: "198.51.100.9", connections: [{ remote_subnet: "203.0.113.0/28" }] };
  writeDocuments(join(site.files.resources, "ipsec.yaml"), [sdewan("IpsecSite", "office", spec)]);
  await afterPass(site);
  const { providerDevice, address, nextHop } = site.wan("net1");
  const watches = await Promise.all([
    watchDevice(internet, providerDevice, address, `dst ${remote}`),
    watchDevice(site.node.host, "eth0", site.addresses.cluster, `dst ${remote}`),
  ]);
  t.deepEqual(await Promise.all([site.lan.host, site.pod].map((host) => pings(host, remote))), [false, false]);
  t.deepEqual((await Promise.all(watches.map((watch) => watch.finish()))).flat(), []);
  // The probes' target is in that subnet too. It is closed to the LAN, and no WAN goes offline.
  t.deepEqual(await Promise.all([beacon.ipv4, nextHop].map((to) => pings(site.lan.host, to))), [false, true]);
  t.deepEqual(new Set(codes(await site.status())), new Set(["value-invalid"]));
  t.is(await site.cli("check", ...site.inputFlags).ended, 1);
});

test("LANs and slices reach the health port only by allowInput, and the node always", async (t) => {
  const { alpha: site } = await stoppedSites(t);
  const zone = sdewan("FirewallZone", "lan", { network: ["net0", "net3"], input: "ACCEPT" });
  writeDocuments(join(site.files.resources, "zone.yaml"), [zone]);
  await site.start();
  const { lan, slice, cluster } = site.addresses;
  const read = async (host, address) => (await connect(host, address, 8701, "GET /healthz HTTP/1.0\n\n")) !== undefined;
  const readers = () =>
    Promise.all([read(site.lan.host, lan), read(site.app.host, slice), read(site.node.host, cluster)]);
  t.deepEqual(await readers(), [false, false, true]);
  addSettings(site, { allowInput: [{ port: 8701 }] });
  await afterPass(site);
  t.deepEqual(await readers(), [true, true, true]);
});

test("a WAN that is leased an address in the peer's part costs the slice nothing, also at a first start", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  const { providerDevice, address } = bravo.wan("net1");
  await internet.ip(`address add 10.1.9.1/24 dev ${providerDevice}`);
  await bravo.pod.ip(`address delete ${address}/29 dev net1`, "address add 10.1.9.77/24 dev net1");
  addSettings(bravo, ({ wans }) => (wans.net1.nextHop = "10.1.9.1"));
  await Promise.all([alpha.start(), bravo.start()]);
  const watch = await watchDevice(internet, providerDevice, "10.1.9.77", `host ${alpha.app.address}`);
  for (const host of [bravo.app.host, bravo.pod]) await untilPings(host, alpha.app.address);
  await untilPings(alpha.app.host, bravo.app.address);
  t.false(await pings(bravo.lan.host, alpha.app.address));
  t.true(await pings(bravo.lan.host, beacon.ipv4));
  t.deepEqual(await watch.finish(), []);
});

test("from the boot guard until the daemon runs, a forwarding host forwards nothing of its LANs and slices", async (t) => {
  const { lab, internet, alpha, bravo } = await stoppedSites(t);
  await bravo.pod.ip(`route replace default via ${bravo.wan("net1").nextHop}`);
  await bravo.pod.sysctl({ "net/ipv4/ip_forward": 1 });
  await internet.ip(`route add 10.244.1.0/24 via ${bravo.wan("net1").address}`);
  addSettings(bravo, { lans: ["net0", "net3"] });
  const unit = readFileSync("deploy/systemd/slicegate-guard.service", "utf8");
  t.regex(readFileSync("deploy/systemd/slicegate.service", "utf8"), /^Wants=slicegate-guard\.service$/m);
  const command = /^ExecStart=\S+ slicegate (.*)/m
    .exec(unit)[1]
    .replace("/etc/slicegate/settings.yaml", bravo.files.settings)
    .replace("/etc/slicegate/resources", bravo.files.resources);
  const capabilities = /^CapabilityBoundingSet=(.*)/m.exec(unit)[1].toLowerCase().replaceAll("cap_", "+").split(" ");
  const guard = () =>
    bravo.pod
      .start(["setpriv", "--bounding-set", `-all,${capabilities}`, ...slicegate(...command.split(" "))], {
        env: { SLICEGATE_STATE_DIR: bravo.files.state, TMPDIR: lab.folder },
      })
      .succeeds();

  t.true((await openings(bravo, alpha)).leaks, "unguarded");
  t.regex(await guard(), /net3, net0, 10\.1\.0\.0\/16/);
  t.deepEqual(await openings(bravo, alpha), { ...closed, internet: false });
  await serve(internet, 80);
  t.is(await connect(bravo.node.host, beacon.ipv4, 80), bravo.node.address, "another network goes on");
  await bravo.start();
  await untilPings(bravo.lan.host, beacon.ipv4);
  t.regex(await guard(), /nothing is changed/);
  t.true(await pings(bravo.lan.host, beacon.ipv4));
});

test("the status lists a removed gateway for as long as it carries traffic", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const nft = holdableNft(alpha);
  await Promise.all([alpha.start([], nft.wrapper), bravo.start()]);
  await untilPings(bravo.app.host, alpha.app.address);
  await afterPass(alpha);
  await nft.holdAfter(() => rmSync(join(alpha.files.resources, "red.yaml")));
  t.true(await pings(bravo.app.host, alpha.app.address));
  t.is((await alpha.status()).gateways.length, 1);
  nft.release();
  await alpha.until("the gateway has gone", ({ gateways }) => gateways.length === 0);
  t.false(await pings(bravo.app.host, alpha.app.address));
});
