// A tunnel comes back by itself, once what kept it down has gone.
import { readFileSync } from "node:fs";
import { beacon } from "../../deploy/lab/internet.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { flood } from "../support/flows.ts";
import {
  charonOf,
  isCharon,
  lanConnection,
  loadPeer,
  setTunnels,
  siteWithPeers,
  tunnelTo,
  untilFailure,
  untilTunnel,
} from "../support/ipsec-peers.ts";
import { afterPass } from "../support/lab.ts";
import test from "../support/serial.ts";
import { StockStrongswan } from "../support/stock-strongswan.ts";

/** A site whose tunnel to the one peer is up. */
async function linked(t) {
  const { site, peers } = await siteWithPeers(t, "office");
  const [office] = peers;
  setTunnels(site, tunnelTo(office));
  await Promise.all([site.start(), loadPeer(office)]);
  await untilPings(site.lan.host, office.lan.address);
  return { site, office };
}

test("a site that was refused a virtual address asks for one again", async (t) => {
  const { site, peers } = await siteWithPeers(t, "hub");
  const [hub] = peers;
  const asking = lanConnection(hub, { local_subnet: undefined, local_sourceip: "%config" });
  setTunnels(site, tunnelTo(hub, { connections: [asking] }, "IpsecHost"));
  const peersEnd = { connection: { pools: "sites" }, child: { remote_ts: undefined } };
  await Promise.all([site.start(), loadPeer(hub, peersEnd)]);
  await untilTunnel(site, hub, { state: "down", fault: "no-virtual-address" });
  await loadPeer(hub, { ...peersEnd, pools: { sites: { addrs: "172.22.0.7/32" } } });
  t.like(await untilTunnel(site, hub, { state: "up" }), { virtualAddresses: ["172.22.0.7"] });
});

test("a connection that is edited while it is being dialled comes up with its new subnets", async (t) => {
  const { site, peers } = await siteWithPeers(t, "office");
  const [office] = peers;
  const asking = (remote_subnet) => tunnelTo(office, { connections: [lanConnection(office, { remote_subnet })] });
  await loadPeer(office);
  await office.host.nft("table inet closed { chain in { type filter hook input priority 0; udp dport 500 drop; }; }");
  setTunnels(site, asking("172.20.0.0/29"));
  await site.start();
  await untilTunnel(site, office, { fault: "no-answer" });
  setTunnels(site, asking(office.subnet));
  await afterPass(site);
  await office.host.nft("delete table inet closed");
  t.like(await untilTunnel(site, office, { state: "up" }), { connections: [{ remoteSubnets: [office.subnet] }] });
  await untilPings(site.lan.host, office.lan.address);
});

test("if one address of the peer's name refuses the tunnel, the next is dialled", async (t) => {
  const { site, internet, peers } = await siteWithPeers(t, "retired", "office");
  const office = peers[1];
  const options = ["--keep-in-foreground", "--no-resolv", "--no-hosts", "--conf-file=/dev/null", "--pid-file="];
  internet.start(["dnsmasq", ...options, ...peers.map(({ address }) => `--host-record=vpn.office.example,${address}`)]);
  const wan = { track: { targets: [beacon.ipv4] } };
  site.configure({ wans: { net1: wan, net2: wan }, nameservers: [beacon.ipv4] });
  setTunnels(site, tunnelTo(office, { remote: "vpn.office.example" }));
  await Promise.all([site.start(), loadPeer(office)]);
  t.like(await untilTunnel(site, office, { state: "up" }), { peers: [{ address: office.address }] });
  t.regex(peers[0].swan.charon.output, /sending NO_PROPOSAL_CHOSEN/);
});

test("hundreds of rekeyings of the IKE SA never make the tunnel look down", async (t) => {
  const { site, office } = await linked(t);
  // Each rekeying makes the daemon list the SAs, and the next one may fall into that listing.
  const rekey = () => office.swan.swanctl("--rekey", "--ike", "site").catch(() => undefined);
  for (let round = 0; round < 200; round++) await Promise.all([rekey(), rekey(), rekey()]);
  await afterPass(site);
  const { events } = await site.get("/v1/events");
  t.deepEqual(
    events.filter(({ type, severity }) => type === "ipsec" && severity !== "info"),
    [],
  );
  await office.swan.untilSas("one child SA", (sas) => sas.length === 1 && sas[0].children.length === 1);
});

test("stray datagrams for the IKE port do not pile up in strongSwan's memory", async (t) => {
  const { site, office } = await linked(t);
  const peakKiB = () => Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${charonOf(site)}/status`, "utf8"))[1]);
  const before = peakKiB();
  await flood(office.host, site.wan("net1"), { seconds: 5, kbps: 4000, bytes: 20, port: 500 });
  t.true(peakKiB() - before < 2048, `it has grown by ${peakKiB() - before} KiB`);
  await untilPings(site.lan.host, office.lan.address);
});

test("a peer that has crashed and started again is dialled again", async (t) => {
  const { site, office } = await linked(t);
  await office.swan.charon.stop("SIGKILL");
  office.swan = await StockStrongswan.start(office.host);
  await loadPeer(office);
  await until("the tunnel to carry traffic", () => pings(site.lan.host, office.lan.address), 60_000);
  t.like(await office.swan.sas(), [{ children: [{ name: "lan" }] }]);
});

test("the host's own strongSwan may start and stop beside the daemon's, and keeps that one from starting", async (t) => {
  const { site, office } = await linked(t);
  const before = await office.swan.sas();
  await (await StockStrongswan.start(site.pod)).charon.stop();
  await untilPings(site.lan.host, office.lan.address);
  t.deepEqual(await office.swan.sas(), before);

  await site.daemon.stop();
  const other = await StockStrongswan.start(site.pod);
  await site.start();
  await untilFailure(site, /another program has UDP port 500/);
  await other.charon.stop();
  await untilPings(site.lan.host, office.lan.address);
});

test("a strongSwan that hangs is replaced, and does not hold up the daemon's stop", async (t) => {
  const { site, office } = await linked(t);
  process.kill(charonOf(site), "SIGSTOP");
  await site.until("strongSwan has restarted", ({ ipsec }) => ipsec.restarts === 1 && ipsec.running, 60_000);
  await untilPings(site.lan.host, office.lan.address);
  t.regex(site.daemon.output, /charon-systemd has not answered for \d+ s/);

  const charon = charonOf(site);
  process.kill(charon, "SIGSTOP");
  setTunnels(site, tunnelTo(office, { pre_shared_key: "the daemon must tell strongSwan of this" }));
  await afterPass(site);
  const startMs = performance.now();
  t.is(await site.daemon.stop(), 0);
  // Kubernetes kills a pod after 15 s.
  t.true(performance.now() - startMs < 15_000);
  t.false(isCharon(charon));
});
