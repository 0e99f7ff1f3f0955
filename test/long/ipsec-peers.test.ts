import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import {
  connect,
  PingStream,
  pings,
  saturateKbps,
  serve,
  transfersWhole,
  untilPings,
} from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { openPage, shows } from "../support/browser.ts";
import { issue } from "../support/certificates.ts";
import { daemonFlags, doctor, followRemedies, outcomes } from "../support/doctor.ts";
import { tcpFlow } from "../support/flows.ts";
import {
  answering,
  certificateFor,
  charonOf,
  diallingWithCertificate,
  isCharon,
  lanConnection,
  loadPeer,
  setTunnels,
  siteId,
  siteLan,
  siteWithPeers,
  stockProposals,
  tunnelIn,
  tunnelTo,
  untilFailure,
  untilTunnel,
  withCertificate,
  withoutCharon,
} from "../support/ipsec-peers.ts";
import { afterPass, hasProblem, oneSite } from "../support/lab.ts";
import test from "../support/serial.ts";

const isEmpty = (sas) => sas.length === 0;

/** Returns the TCP flow, which still runs. */
async function rekeyUnderLoad(t, site, office) {
  const [stream, bulk] = [new PingStream(site.lan.host, office.lan.address), await tcpFlow(site.lan.host, office.lan)];
  for (const what of ["child", "ike", "child", "ike"]) {
    const [before] = await office.swan.sas();
    const idOf = (sa) => (what === "ike" ? sa.id : sa.children.at(-1)?.id);
    await office.swan.swanctl("--rekey", `--${what}`, what === "ike" ? "site" : "lan");
    await office.swan.untilSas("a new SA", (sas) => sas.length === 1 && idOf(sas[0]) > idOf(before));
    // A longer burst would overflow the socket of a peer in user space, which loses pings with no rekeying too.
    t.true(await transfersWhole(site.lan.host, office.lan, 50_000));
    await Promise.all([stream.flows(), bulk.flows()]);
  }
  t.is((await stream.stop()).lost, 0);
  const { events } = await site.get("/v1/events");
  t.deepEqual(
    events.filter(({ type, severity }) => type === "ipsec" && severity !== "info"),
    [],
  );
  return bulk;
}

test("behind NAT, a tunnel carries traffic through rekeyings, and then still fails over", async (t) => {
  const {
    site,
    peers: [office],
  } = await siteWithPeers(t, "office");
  await site.wan("net1").translate("203.0.113.1");
  await loadPeer(office);
  setTunnels(site, tunnelTo(office));
  await site.start();
  await untilPings(site.lan.host, office.lan.address);
  t.like(await office.swan.sas(), [{ peer: "203.0.113.1" }]);

  const bulk = await rekeyUnderLoad(t, site, office);

  const [{ id }] = await office.swan.sas();
  await site.wan("net1").loseCarrier();
  t.like(await untilTunnel(site, office, { state: "up", wan: "net2" }), { peers: [{ mobike: true }] });
  await bulk.flows();
  t.like(await office.swan.sas(), [{ id, peer: site.wan("net2").address }]);
});

test("a tunnel that the peer dials survives rekeyings, a cut and a restart, with no clear text", async (t) => {
  const {
    site,
    peers: [office],
  } = await siteWithPeers(t, "office");
  const dialling = (wan) => ({
    connection: { remote_addrs: site.wan(wan).address, keyingtries: 0 },
    child: { start_action: "start", close_action: "start" },
  });
  setTunnels(site, tunnelTo(office, answering(office)));
  await site.start();
  // MOBIKE's messages to the LAN addresses are encrypted.
  const inner = `(net ${siteLan} or net ${office.subnet}) and not udp port 4500`;
  const wires = await Promise.all(site.uplinks.map((wan) => Capture.start(wan.internet, wan.providerDevice, inner)));
  await loadPeer(office, dialling("net1"));
  await untilPings(office.lan.host, site.lan.address);
  const bulk = await rekeyUnderLoad(t, site, office);

  await site.wan("net1").dropSilently();
  await untilTunnel(site, office, { state: "up", wan: "net2" });
  await bulk.flows();
  await site.wan("net1").restore();
  await site.daemon.stop();
  t.false(await pings(site.lan.host, office.lan.address));
  await site.start();
  await bulk.flows(60_000);
  t.like(await bulk.stop(), { whole: true });
  t.deepEqual((await Promise.all(wires.map((wire) => wire.packets))).flat(), []);
});

test("a tunnel shares its WAN's rates with the other traffic", async (t) => {
  const {
    site,
    peers: [office],
  } = await siteWithPeers(t, "office");
  const rateKbps = 8000;
  const wan = { uploadKbps: rateKbps, downloadKbps: rateKbps, track: { targets: [beacon.ipv4] } };
  site.configure({ wans: { net1: wan, net2: wan } });
  setTunnels(site, tunnelTo(office));
  await Promise.all([site.start(), loadPeer(office)]);
  await untilPings(site.lan.host, office.lan.address);
  const { internet: provider, providerDevice } = site.wan("net1");
  const sentBits = async () =>
    8 * JSON.parse(await provider.run("ip", "-j", "-s", "link", "show", providerDevice))[0].stats64.rx.bytes;
  // The two streams do not begin together, so their own rates cannot be added.
  const [startMs, bitsBefore] = [performance.now(), await sentBits()];
  const [inside, outside] = await Promise.all([
    saturateKbps(site.lan.host, office.lan, 5),
    saturateKbps(site.lan.host, office, 5, { port: 5202 }),
  ]);
  const bothKbps = ((await sentBits()) - bitsBefore) / (performance.now() - startMs);
  const received = await saturateKbps(office.lan.host, site.lan, 5);
  t.log({ inside, outside, bothKbps, received });
  t.true(bothKbps < 1.05 * rateKbps);
  t.true(Math.min(inside, outside) > 0.1 * rateKbps);
  t.true(received > 0.5 * rateKbps && received < 1.05 * rateKbps);
});

test("the site gets a virtual address from one peer, and gives two others theirs from a pool", async (t) => {
  const {
    site,
    peers: [hub, ...laptops],
    dialling,
  } = await siteWithPeers(t, "hub", "one", "two");
  const authority = await issue({ name: "laptops" });
  const asking = lanConnection(hub, { local_subnet: undefined, local_sourceip: "%config" });
  const pool = answering(laptops[0], { remote_subnet: undefined, remote_sourceip: "172.21.0.1-172.21.0.9" });
  const certified = withCertificate(await certificateFor(siteId, authority), authority);
  setTunnels(
    site,
    tunnelTo(hub, { connections: [asking] }, "IpsecHost"),
    tunnelTo({ name: "laptops" }, { ...pool, ...certified }),
  );
  const pools = { sites: { addrs: "172.22.0.7/32" } };
  await loadPeer(hub, { connection: { pools: "sites" }, child: { remote_ts: undefined }, pools });
  await Promise.all([site.start(), serve(hub.lan.host, 7000), serve(site.lan.host, 7000)]);
  t.like(await untilTunnel(site, hub, { state: "up" }), { virtualAddresses: ["172.22.0.7"] });
  await untilPings(site.pod, hub.lan.address);
  t.is(await connect(site.pod, hub.lan.address, 7000), "172.22.0.7");

  for (const laptop of laptops) {
    const { connection, files } = diallingWithCertificate(
      await certificateFor(laptop.id, authority),
      authority,
      dialling.remote_addrs,
    );
    await loadPeer(laptop, { connection: { ...connection, vips: "0.0.0.0" }, child: { local_ts: undefined }, files });
    t.true(await laptop.swan.initiate("lan"));
  }
  for (const [index, { host }] of laptops.entries()) {
    await untilPings(host, site.lan.address);
    t.is(await connect(host, site.lan.address, 7000), `172.21.0.${index + 1}`);
  }
  await untilTunnel(site, { name: "laptops" }, { state: "up", peerCount: 2 });
});

test("two slicegates pair as SDEWAN's host and site, by an intermediate CA, and each end can lose a WAN", async (t) => {
  const { site: hub, internet } = await oneSite(t);
  const host = await Site.build(internet, "bravo", 1);
  const root = await issue({ name: "root" });
  const intermediate = await issue({ name: "intermediate", issuer: root, isIntermediate: true });
  const certified = async (id) => {
    const own = await certificateFor(id, intermediate);
    return { ...withCertificate({ ...own, cert: own.cert + intermediate.cert }, root), local_identifier: id };
  };
  const [toHub, toHost] = ["hub", "host"].map((name) => ({
    name,
    id: `${name}.example`,
    address: hub.wan("net1").address,
  }));
  // As in upstream's samples, the hub's own address is one of its subnets.
  const subnets = `${siteLan},${toHub.address}/32`;
  const pool = { local_subnet: subnets, remote_sourceip: "172.21.0.5-172.21.0.6" };
  const asking = lanConnection(toHub, { local_subnet: undefined, local_sourceip: "%config", remote_subnet: subnets });
  const type = "VTI-based";
  setTunnels(hub, tunnelTo(toHost, { type, ...answering(toHost, pool), ...(await certified(toHub.id)) }));
  setTunnels(host, tunnelTo(toHub, { type, connections: [asking], ...(await certified(toHost.id)) }, "IpsecHost"));
  await Promise.all([hub.start(), host.start(), serve(hub.pod, 7000)]);
  await untilPings(host.pod, hub.lan.address);
  t.is(await connect(host.pod, toHub.address, 7000), "172.21.0.5");
  for (const [site, peer] of [
    [host, toHub],
    [hub, toHost],
  ]) {
    await site.wan("net1").dropSilently();
    await untilTunnel(site, peer, { state: "up", wan: "net2" });
    await untilPings(host.pod, hub.lan.address);
  }
  t.like(tunnelIn(await host.status(), toHub), { peers: [{ address: hub.wan("net2").address }] });
});

test("one tunnel's key or CA does not admit another's peer, and a replaced one ends its SAs", async (t) => {
  const { site, peers, dialling } = await siteWithPeers(t, "one", "two", "three", "four");
  const [one, two, three, four] = peers;
  const authorities = await Promise.all(["first", "second", "third"].map((name) => issue({ name })));
  const own = await certificateFor(siteId, authorities[0]);
  const certified = (peer, authority) => tunnelTo(peer, { ...answering(peer), ...withCertificate(own, authority) });
  const keyed = (peer, more = {}) => tunnelTo(peer, { ...answering(peer), ...more });
  const dials = async (peer, options) => {
    await loadPeer(peer, options);
    return peer.swan.initiate("lan");
  };
  const issuedBy = async (authority) =>
    diallingWithCertificate(await certificateFor(three.id, authority), authorities[0], dialling.remote_addrs);
  const others = [keyed(two), certified(four, authorities[1])];
  setTunnels(site, keyed(one), certified(three, authorities[0]), ...others);
  await site.start();
  await site.until("strongSwan runs", ({ ipsec }) => ipsec?.running);

  t.false(await dials(one, { connection: dialling, key: two.key }));
  await untilTunnel(site, one, { state: "waiting", fault: "authentication-failed" });
  t.false(await dials(three, await issuedBy(authorities[1])));
  await untilTunnel(site, three, { state: "waiting", fault: "authentication-failed" });
  t.true(await dials(one, { connection: dialling }));
  t.true(await dials(three, await issuedBy(authorities[0])));
  t.true(await dials(two, { connection: dialling }));
  const before = await two.swan.sas();

  const anyone = keyed({ ...four, name: "anyone", subnet: "172.20.9.0/24" }, { remote_identifier: undefined });
  setTunnels(
    site,
    keyed(one, { pre_shared_key: `${one.key}-new` }),
    certified(three, authorities[2]),
    ...others,
    anyone,
  );
  for (const peer of [one, three]) {
    await peer.swan.untilSas("no SA", isEmpty);
    await afterPass(site);
    t.false(await peer.swan.initiate("lan"));
  }
  t.regex((await untilTunnel(site, { name: "anyone" }, { fault: "not-loaded" })).reason, /one's key would admit/);
  const checked = site.cli("check", ...site.inputFlags);
  t.is(await checked.ended, 1);
  t.regex(checked.output, /IPsec tunnels: IpsecSite\/one to [^]*ipsec-failed IpsecSite\/anyone/);
  t.false(await dials(one, { connection: dialling, key: four.key }));
  t.deepEqual(await two.swan.sas(), before);
});

test("each mismatch with the peer has its own reason, in the status, doctor, the page and the history", async (t) => {
  const {
    site,
    peers: [office],
  } = await siteWithPeers(t, "office");
  setTunnels(site, tunnelTo(office));
  await office.host.nft("table inet closed { chain in { type filter hook input priority 0; udp dport 500 drop; }; }");
  await site.start();
  await untilTunnel(site, office, { state: "down", fault: "no-answer" });
  const { of } = await doctor(t, site, daemonFlags(site));
  t.deepEqual(outcomes(of("ipsec")), ["ok ipsec", "error ipsec IpsecSite/office"]);
  t.regex(of("ipsec")[1].remedy, /UDP ports 500 and 4500/);
  t.regex(await site.cli("status").succeeds().catch(String), /office +198\.18\.0\.2 +down/);
  const { page, faults } = await openPage(t, site.pod);
  await shows(page, "#verdict", "IPsec tunnel office is down");
  await shows(page, "#verdict", "0 of 1 IPsec tunnel up");
  await shows(page, "#tables", "the peer does not answer");
  t.deepEqual(faults, []);
  await page.close();
  await office.host.nft("delete table inet closed");
  const mismatches = [
    ["no-proposal", { connection: { proposals: "aes256-sha512-modp3072" } }],
    ["no-esp-proposal", { child: { esp_proposals: "camellia128-sha1" } }],
    ["selectors-refused", { child: { local_ts: "172.30.0.0/24" } }],
  ];
  for (const [fault, options] of mismatches) {
    await loadPeer(office, options);
    const { reason } = await untilTunnel(site, office, { state: "down", fault }, 60_000);
    t.is(reason.endsWith(site.wan("net1").address), fault === "no-proposal");
  }
  await until("the history to have the outage", async () =>
    (await site.get("/v1/history")).outages.some(({ object, ongoing }) => object === "IpsecSite/office" && ongoing),
  );
  await loadPeer(office);
  t.like(await untilTunnel(site, office, { state: "up" }, 60_000), { fault: undefined });
});

test("subnets that the peer leaves out, and a refused resource, show in the status and in explain", async (t) => {
  const { site, peers } = await siteWithPeers(t, "office", "depot");
  const [office, depot] = peers;
  const wider = lanConnection(office, { remote_subnet: `${office.subnet},172.29.0.0/24` });
  setTunnels(site, tunnelTo(office, { connections: [wider] }), tunnelTo(depot, { crypto_proposal: ["none"] }));
  await Promise.all([site.start(), loadPeer(office)]);
  await untilPings(site.lan.host, office.lan.address);
  const status = await site.until("the warning", hasProblem("ipsec-narrowed"));
  t.like(tunnelIn(status, office), { state: "up", connections: [{ narrowedSubnets: ["172.29.0.0/24"] }] });
  t.like(tunnelIn(status, depot), { state: "down", fault: "refused", remote: depot.address });
  t.regex(await site.cli("status").succeeds().catch(String), /depot +\S+ +down/);
  await afterPass(site);
  const outcome = async (to) => (await site.get(`/v1/explain?source=${site.lan.address}&destination=${to}`)).outcome;
  t.deepEqual([await outcome(office.lan.address), await outcome("172.29.0.1")], ["ipsec", "dropped"]);
});

test("doctor finds another program's firewall that drops IKE and a tunnel's traffic, and its remedy works", async (t) => {
  const {
    site,
    peers: [office],
    dialling,
  } = await siteWithPeers(t, "office");
  setTunnels(site, tunnelTo(office, answering(office)));
  await site.pod.nft(`table inet other {
    chain in { type filter hook input priority 0; udp dport { 500, 4500 } drop; }
    chain through { type filter hook forward priority 0; policy drop; }
  }`);
  await Promise.all([site.start(), loadPeer(office, { connection: dialling })]);
  const found = (await doctor(t, site, daemonFlags(site))).of("firewall");
  t.regex(found.map(({ message }) => message).join(), /IKE on udp port 500/);
  await followRemedies(site, found);
  t.true(await office.swan.initiate("lan"));
  await untilPings(office.lan.host, site.lan.address);
});

test("a change of one connection leaves its sibling's SA, and a restart of the daemon brings both back", async (t) => {
  const {
    site,
    peers: [office],
  } = await siteWithPeers(t, "office");
  const child = (local_ts) => ({ local_ts, remote_ts: siteLan, esp_proposals: stockProposals.esp });
  await office.host.ip("address add 172.23.0.1/24 dev eth1");
  await loadPeer(office, { connection: { children: { lan: child(office.subnet), more: child("172.23.0.0/24") } } });
  const withSecond = (remote_subnet) =>
    tunnelTo(office, { connections: [lanConnection(office), lanConnection(office, { name: "more", remote_subnet })] });
  const childOf = (sas, name) => sas[0]?.children.find((one) => one.name === name)?.id;
  setTunnels(site, withSecond("172.23.0.0/24"));
  await site.start();
  const before = await office.swan.untilSas("two child SAs", (sas) => sas[0]?.children.length === 2);
  setTunnels(site, withSecond("172.23.0.0/25"));
  const after = await office.swan.untilSas("a new one", (sas) => childOf(sas, "more") > childOf(before, "more"));
  t.deepEqual([after.length, after[0].children.length, childOf(after, "lan")], [1, 2, childOf(before, "lan")]);
  setTunnels(site, withSecond("172.24.0.0/24"));
  await untilTunnel(site, office, { state: "degraded", fault: "selectors-refused" });
  setTunnels(site, withSecond("172.23.0.0/24"));
  await untilPings(site.lan.host, "172.23.0.1");

  for (const signal of ["SIGTERM", "SIGKILL"]) {
    const charon = charonOf(site);
    await site.daemon.stop(signal);
    await until("strongSwan to end with the daemon", () => !isCharon(charon));
    await office.swan.untilSas("no SA", isEmpty);
    t.false(await pings(site.lan.host, office.lan.address));
    await site.start();
    for (const address of [office.lan.address, "172.23.0.1"]) await untilPings(site.lan.host, address);
  }
});

test("a missing strongSwan, a taken port and a late name are problems that end by themselves", async (t) => {
  const {
    site,
    internet,
    peers: [office],
  } = await siteWithPeers(t, "office");
  const { wrapper, install } = await withoutCharon(site);
  const squatter = site.pod.start(["socat", "-d", "-d", "UDP4-RECVFROM:4500,reuseaddr,fork", "/dev/null"]);
  await Promise.all([squatter.prints(/receiving on/), loadPeer(office)]);
  const wan = { track: { targets: [beacon.ipv4] } };
  site.configure({ wans: { net1: wan, net2: wan }, nameservers: [beacon.ipv4] });
  setTunnels(site, tunnelTo(office, { remote: "vpn.office.example" }));
  const { of } = await doctor(t, site, site.inputFlags);
  t.regex(of("ipsec").at(-1).message, /Another program has UDP port 4500/);
  await site.start([], wrapper);
  await untilFailure(site, /charon-systemd is not installed/);
  await install();
  await untilFailure(site, /another program has UDP port 4500/);
  await squatter.stop();
  const status = await site.until("strongSwan runs", (now) => !hasProblem("ipsec-failed")(now));
  t.like(tunnelIn(status, office), { state: "down", fault: "name-unresolved" });
  const options = ["--keep-in-foreground", "--no-resolv", "--no-hosts", "--conf-file=/dev/null", "--pid-file="];
  internet.start(["dnsmasq", ...options, `--address=/vpn.office.example/${office.address}`]);
  await untilPings(site.lan.host, office.lan.address);
});
