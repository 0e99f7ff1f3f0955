// One site and three stock peers. Each test goes on from the one before.
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { Lab } from "../../deploy/lab/lab.ts";
import { Site } from "../../deploy/lab/site.ts";
import { pings, transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { seriesLabels } from "../../gateway/api/metrics/catalogue.ts";
import { issue } from "../support/certificates.ts";
import { daemonFlags } from "../support/doctor.ts";
import { gather, leaksIn } from "../support/gather.ts";
import {
  answering,
  certificateFor,
  charonOf,
  diallingWithCertificate,
  loadPeer,
  setTunnels,
  siteId,
  startPeer,
  tunnelTo,
  untilTunnel,
  withCertificate,
} from "../support/ipsec-peers.ts";
import { codes } from "../support/lab.ts";
import { parseMetrics, valuesOf } from "../support/metrics.ts";
import test from "../support/serial.ts";
import { withUnitPrivileges } from "../support/systemd-unit.ts";

const lab = new Lab();
let site, office, branch, cloud, ownCertificate, wires;
const tunnels = {};

function apply(changes) {
  setTunnels(site, ...Object.values(Object.assign(tunnels, changes)).filter(Boolean));
}

const metricsText = () => site.pod.run("curl", "-s", "localhost:8700/metrics");

test.before(async () => {
  const internet = await buildInternet(lab);
  [site, office, branch, cloud] = await Promise.all([
    Site.build(internet, "alpha", 0),
    ...["office", "branch", "cloud"].map((name, index) => startPeer(internet, name, index)),
  ]);
  const wan = { track: { targets: [beacon.ipv4], flapHoldMs: 0 } };
  site.configure({ wans: { net1: wan, net2: wan } });
  await Promise.all([
    loadPeer(office),
    loadPeer(cloud, { connection: { mobike: "no" } }),
    site.start(["--log-level", "debug"], withUnitPrivileges),
  ]);
  // MOBIKE tries each address that a peer announces, also its LAN's. Those IKE messages are encrypted.
  const inner = "net 192.168.10.0/24 or (net 172.20.0.0/16 and not udp src port 4500)";
  wires = await Promise.all(site.uplinks.map(({ providerDevice }) => Capture.start(internet, providerDevice, inner)));
});

test.after.always(() => lab.close());

test("strongSwan runs only once there is a tunnel, and then dials a stock peer with a shared key", async (t) => {
  t.is(charonOf(site), undefined);
  t.is((await site.status()).ipsec, undefined);
  apply({ office: tunnelTo(office) });
  t.like(await untilTunnel(site, office, { state: "up" }), {
    peers: [{ identity: office.id, address: office.address, wan: "net1", mobike: true }],
    connections: [{ name: "lan", up: true, cipher: "AES_GCM_16-128", remoteSubnets: [office.subnet] }],
  });
  await untilPings(site.lan.host, office.lan.address);
  t.true(await transfersWhole(site.lan.host, office.lan));
  t.true(await transfersWhole(office.lan.host, site.lan));
});

test("a stock peer dials in with a certificate, and the new tunnel leaves the first one's SAs alone", async (t) => {
  const before = await office.swan.sas();
  const authority = await issue({ name: "branches" });
  ownCertificate = await certificateFor(siteId, authority);
  apply({ branch: tunnelTo(branch, { ...answering(branch), ...withCertificate(ownCertificate, authority) }) });
  const theirs = await certificateFor(branch.id, authority);
  await loadPeer(branch, diallingWithCertificate(theirs, authority, site.wan("net1").address));
  await untilTunnel(site, branch, { state: "waiting" });
  t.true(await branch.swan.initiate("lan"));
  await untilPings(branch.lan.host, site.lan.address);
  await untilTunnel(site, branch, { state: "up" });
  t.deepEqual(await office.swan.sas(), before);
});

test("a wrong key shows as the reason, and the tunnel comes up by itself once the peer has it too", async (t) => {
  const before = await office.swan.sas();
  cloud.key = `${cloud.key}-new`;
  apply({ cloud: tunnelTo(cloud) });
  await untilTunnel(site, cloud, { state: "down", fault: "authentication-refused" });
  t.deepEqual(
    codes(await site.status()).filter((code) => ["ipsec-down", "ipsec-failed"].includes(code)),
    ["ipsec-down"],
  );
  t.false(await pings(site.lan.host, cloud.lan.address));
  const series = parseMetrics(await metricsText());
  const ofIpsec = (names) => [...new Set(names)].filter((name) => name.startsWith("slicegate_ipsec_"));
  t.deepEqual(ofIpsec(series.map(({ name }) => name)), ofIpsec(seriesLabels.keys()));
  t.deepEqual(valuesOf(series, "slicegate_ipsec_tunnel_state", { fault: "authentication-refused" }), [1]);
  t.deepEqual(valuesOf(series, "slicegate_ipsec_tunnel_up", { tunnel: "IpsecSite/cloud" }), [0]);
  t.deepEqual(valuesOf(series, "slicegate_ipsec_tunnel_up", { tunnel: "IpsecSite/office" }), [1]);
  t.true(valuesOf(series, "slicegate_ipsec_tunnel_sent_bytes_total", { tunnel: "IpsecSite/office" })[0] > 2e6);
  await loadPeer(cloud, { connection: { mobike: "no" } });
  await untilPings(site.lan.host, cloud.lan.address);
  t.deepEqual(await office.swan.sas(), before);
});

test("tunnels follow a silent cut and the WAN's return: by MOBIKE, or else with a new IKE SA", async (t) => {
  const [[officeSa], [cloudSa]] = await Promise.all([office.swan.sas(), cloud.swan.sas()]);
  const untilOn = async (wan) => {
    for (const peer of [office, cloud]) {
      await untilTunnel(site, peer, { state: "up", wan });
      await peer.swan.untilSas(
        `one SA, from ${wan}`,
        (sas) => sas.length === 1 && sas[0].peer === site.wan(wan).address,
      );
      await untilPings(site.lan.host, peer.lan.address);
    }
  };
  await site.wan("net1").dropSilently();
  await untilOn("net2");
  await site.wan("net1").restore();
  await untilOn("net1");
  t.is((await office.swan.sas())[0].id, officeSa.id);
  t.not((await cloud.swan.sas())[0].id, cloudSa.id);
});

test("a killed strongSwan is started again, and dials again", async (t) => {
  const killed = charonOf(site);
  process.kill(killed, "SIGKILL");
  await site.until("strongSwan has restarted", ({ ipsec }) => ipsec.restarts === 1 && ipsec.running);
  t.not(charonOf(site), killed);
  await untilPings(site.lan.host, office.lan.address);
  await untilPings(site.lan.host, cloud.lan.address);
});

test("no subnet has left in clear text, and no key is in the log, the API or gather's archive", async (t) => {
  t.deepEqual((await Promise.all(wires.map((wire) => wire.packets))).flat(), []);
  // The captures can see such a packet.
  await site.wan("net1").internet.ip(`route add ${site.lan.address} via ${site.wan("net1").address}`);
  await pings(site.wan("net1").internet, site.lan.address);
  await until("the capture to see a clear packet", () => wires[0].packets.length > 0);

  const { files } = await gather(site, daemonFlags(site));
  const paths = ["status", "events", "history", "plan"];
  const answers = await Promise.all(paths.map(async (path) => [path, JSON.stringify(await site.get(`/v1/${path}`))]));
  const texts = { ...files, ...Object.fromEntries(answers), metrics: await metricsText(), log: site.daemon.output };
  const keys = [office.key, cloud.key, ...ownCertificate.key.split("\n").filter((line) => /^[\w+/]{64}$/.test(line))];
  t.regex(texts.log, /strongSwan: authentication of/);
  t.regex(texts.events, /IPsec tunnel office is up, on net2/);
  t.deepEqual(leaksIn(texts, keys), []);
  t.deepEqual(leaksIn({ resources: JSON.stringify(tunnels) }, keys), ["resources"]);
});

test("a removed tunnel's SAs end, and strongSwan stops with the last one", async (t) => {
  const before = await office.swan.sas();
  apply({ cloud: undefined });
  await cloud.swan.untilSas("no SA", (sas) => sas.length === 0);
  t.deepEqual(await office.swan.sas(), before);
  apply({ office: undefined, branch: undefined });
  await office.swan.untilSas("no SA", (sas) => sas.length === 0);
  await until("strongSwan to end", () => charonOf(site) === undefined);
  t.is((await site.status()).ipsec, undefined);
});
