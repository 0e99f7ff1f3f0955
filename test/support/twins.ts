// A site with two gateways and its peer, and traffic that shows what a change of role costs.
import { beacon } from "../../deploy/lab/internet.ts";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { Twins } from "../../deploy/lab/twins.ts";
import { tcpFlow, udpFlow } from "./flows.ts";
import { editResources, stoppedSites } from "./lab.ts";
import { dialStockServer, secretFiles, startStockClient, startStockServer } from "./stock-openvpn.ts";
import { appInFirstBlock } from "./upstream-site.ts";

/** `at` is the site that gets the second gateway: "server" or "client". The daemons are not started. */
export async function stoppedTwins(t, at, shape = {}, pairFlags = []) {
  const { lab, internet, alpha, bravo } = await stoppedSites(t, pairFlags);
  const [site, peer] = at === "server" ? [alpha, bravo] : [bravo, alpha];
  return { lab, internet, site, peer, twins: await Twins.build(site, shape) };
}

export async function runningTwins(t, at, shape = {}, pairFlags = []) {
  const world = await stoppedTwins(t, at, shape, pairFlags);
  await Promise.all([world.twins.start(), world.peer.start()]);
  await untilSteady(world);
  return world;
}

/** Resolves to the active gateway, once it has a ready standby and agrees with the peer on all paths. */
export async function untilSteady({ twins, peer }) {
  const active = await twins.untilSettled();
  await untilPaired(active, peer);
  return active;
}

export function untilRole(gateway, role) {
  return gateway.until(`it is ${role}`, ({ ha }) => ha?.role === role);
}

/** The IPv4 addresses that a gateway's kernel has, each as DEVICE=PREFIX. */
export async function addressesOf({ pod }) {
  const devices = JSON.parse(await pod.run("ip", "-4", "-json", "address"));
  return devices.flatMap(({ ifname, addr_info }) => addr_info.map((one) => `${ifname}=${one.local}/${one.prefixlen}`));
}

/** Which of the gateways have some shared address, by their places. */
export async function holders(twins) {
  const { addresses } = twins.settingsOf(twins.gateways[0]).ha;
  const shared = Object.entries(addresses).map(([device, prefix]) => `${device}=${prefix}`);
  const held = await Promise.all(twins.gateways.map(addressesOf));
  return held.flatMap((own, place) => (own.some((one) => shared.includes(one)) ? place : []));
}

/** Masqueraded traffic from the LAN, and traffic in the slice, each by TCP and by UDP. */
export async function startTraffic({ internet, site, peer }, udp = { intervalMs: 5 }) {
  const outside = { host: internet, address: beacon.ipv4 };
  const [lanTcp, lanUdp, sliceTcp, sliceUdp] = await Promise.all([
    tcpFlow(site.lan.host, outside),
    udpFlow(site.lan.host, outside, udp),
    // A faster one would fill OpenVPN's socket buffer while that waits for a core, and cost the datagrams beside it.
    tcpFlow(site.app.host, peer.app, { intervalMs: 50 }),
    udpFlow(site.app.host, peer.app, udp),
  ]);
  const flows = { lanTcp, lanUdp, sliceTcp, sliceUdp };
  return {
    flows: (names = Object.keys(flows)) => Promise.all(names.map((name) => flows[name].flows())),
    stop: async () =>
      Object.fromEntries(await Promise.all(Object.entries(flows).map(async ([name, one]) => [name, await one.stop()]))),
  };
}

/** Each kills the gateway in its way, and returns a function that brings it back. */
export const deaths = {
  async "kill -9"(_, gateway) {
    await gateway.daemon.stop("SIGKILL");
    return () => gateway.start();
  },
  async "a cut of all links"(twins, gateway) {
    await twins.cut(gateway);
    return () => twins.restore();
  },
  async "a silent cut of all links"(twins, gateway) {
    await twins.cutSilently(gateway);
    return () => twins.restore();
  },
  /** Of the daemon and its tunnels. Its kernel goes on. */
  "a freeze"(_, { daemon }) {
    process.kill(-daemon.pid, "SIGSTOP");
    return () => process.kill(-daemon.pid, "SIGCONT");
  },
};

/** Puts stock OpenVPN, set up as upstream's pod is, in the place of the peer's daemon. Starts all, and returns the two sites. */
export async function upstreamPeer({ site, peer, twins }) {
  if (site.name === "bravo") {
    await startStockServer(peer, secretFiles(peer));
    editResources(site, "WorkerSliceGateway", dialStockServer(peer));
    await twins.start();
    return { site: { ...site, app: await appInFirstBlock(site) }, peer };
  }
  await twins.start();
  const [{ port }] = (await twins.gateways[0].status()).gateways[0].paths;
  await startStockClient(peer, secretFiles(peer).ovpnConfigFile, { address: site.wan("net1").address, port });
  return { site, peer };
}
