// IPv6 inside and outside an IPsec tunnel.
import { beacon } from "../../deploy/lab/internet.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import {
  lanConnection,
  loadPeer,
  setTunnels,
  siteLan,
  startPeer,
  tunnelTo,
  untilTunnel,
} from "../support/ipsec-peers.ts";
import { afterPass, oneSite } from "../support/lab.ts";
import test from "../support/serial.ts";

const ours = { subnet: "fd00:1::/64", host: "fd00:1::10" };
const theirs = { subnet: "fd00:20::/64", host: "fd00:20::10", outer: "2001:db8:20::2" };

/** `leaks` counts the pings for the peer's LAN that the internet has seen. */
async function dualStack(t) {
  const { internet, site } = await oneSite(t, { ipv6: true });
  const track = { targets: [beacon.ipv4, beacon.ipv6] };
  site.configure({
    wans: Object.fromEntries(
      site.uplinks.map(({ device, nextHop, ipv6 }) => [device, { nextHop: [nextHop, ipv6.nextHop], track }]),
    ),
  });
  const peer = await startPeer(internet, "office", 0);
  await internet.ip("address add 2001:db8:20::1/64 dev office");
  await peer.host.sysctl({ "net/ipv6/conf/all/forwarding": 1 });
  await peer.host.ip(
    `address add ${theirs.outer}/64 dev eth0`,
    "address add fd00:20::1/64 dev eth1",
    "route add ::/0 via 2001:db8:20::1",
  );
  await peer.lan.host.ip(`address add ${theirs.host}/64 dev eth0`, "route add ::/0 via fd00:20::1");
  await internet.nft(`table inet watch { chain arriving {
    type filter hook prerouting priority -10; ip6 daddr ${theirs.subnet} icmpv6 type echo-request counter; }; }`);
  const leaks = async () => Number(/packets (\d+)/.exec(await internet.run("nft", "list table inet watch"))[1]);
  await site.start();
  return { site, peer, leaks };
}

for (const outer of ["IPv4", "IPv6"]) {
  test(`a tunnel over ${outer} carries both families, follows a WAN cut, and leaks no IPv6`, async (t) => {
    const { site, peer, leaks } = await dualStack(t);
    const [local, remote] = [`${siteLan}, ${ours.subnet}`, `${peer.subnet}, ${theirs.subnet}`];
    await loadPeer(peer, { child: { local_ts: remote, remote_ts: local } });
    const connections = [lanConnection(peer, { local_subnet: local, remote_subnet: remote })];
    setTunnels(site, tunnelTo(peer, { remote: outer === "IPv6" ? theirs.outer : peer.address, connections }));
    const { peers } = await untilTunnel(site, peer, { state: "up", wan: "net1" }, 60_000);
    t.is(JSON.stringify(peers).includes(theirs.outer), outer === "IPv6");
    await afterPass(site);
    await untilPings(site.lan.host, theirs.host);
    t.true(await pings(peer.lan.host, ours.host));
    t.true(await pings(site.pod, theirs.host));
    t.true(await pings(site.lan.host, peer.lan.address));
    t.true(await pings(site.lan.host, beacon.ipv6));
    t.like(await site.get(`/v1/explain?source=${ours.host}&destination=${theirs.host}`), { outcome: "ipsec" });
    t.true((await site.get("/v1/plan")).inSync);

    await site.wan("net1").dropSilently();
    await untilTunnel(site, peer, { state: "up", wan: "net2" }, 60_000);
    await untilPings(site.lan.host, theirs.host);
    await site.wan("net1").restore();

    await site.daemon.stop("SIGKILL");
    await Promise.all([site.lan.host, site.pod].map((host) => pings(host, theirs.host)));
    t.is(await leaks(), 0);

    await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
    await site.pod.ip(`route add ${theirs.subnet} via ${site.wan("net2").ipv6.nextHop}`);
    await pings(site.pod, theirs.host);
    t.not(await leaks(), 0);
  });
}
