// Each way of joining two sites' apps. It resolves to the ids of the processes that carry alpha's end.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildTwoSites } from "../../../deploy/lab/topology.ts";
import { until } from "../../../deploy/lab/until.ts";
import { builtin, sendOnlyFrames } from "../../support/builtin.ts";
import { editResources, tunnelsOf } from "../../support/lab.ts";
import { keepOnePort } from "../../support/paths.ts";
import { dialStockServer, secretFiles, startStockClient, startStockServer } from "../../support/stock-openvpn.ts";
import { appInFirstBlock } from "../../support/upstream-site.ts";
import { handTuning } from "../stock-pair.ts";

const subnets = { alpha: "10.1.0.0/20", bravo: "10.1.16.0/20" };
const bothWays = ({ alpha, bravo }) => [
  [alpha, bravo],
  [bravo, alpha],
];

/** Two sites whose only WANs are the ends of one veth, so that no router between them takes processor time. */
export async function wiredSites(lab) {
  const sites = await buildTwoSites(lab, [], { wans: 1 });
  const end = ({ pod, uplinks: [{ address }] }) => ({ host: pod, device: "net1", addresses: [`${address}/29`] });
  await Promise.all([sites.alpha, sites.bravo].map(({ pod }) => pod.ip("link delete net1")));
  await lab.link(end(sites.alpha), end(sites.bravo));
  for (const [site, peer] of bothWays(sites)) {
    const [{ address: mac }] = JSON.parse(await peer.pod.run("ip", "-json", "link", "show", "net1"));
    await site.pod.ip(`neighbour add ${site.wan("net1").nextHop} lladdr ${mac} dev net1`);
    await sendOnlyFrames(site.pod, "net1");
    site.configure({ wans: { net1: { track: { targets: [peer.wan("net1").address] } } } });
  }
  await appInFirstBlock(sites.bravo);
  return sites;
}

async function forward({ pod, uplinks: [{ nextHop }] }) {
  await pod.sysctl({ "net/ipv4/ip_forward": 1 });
  await pod.ip(`route replace default via ${nextHop}`);
}

function startServer(alpha, more) {
  const files = secretFiles(alpha);
  return startStockServer(alpha, { ...files, ovpnConfigFile: files.ovpnConfigFile + more });
}

const stock =
  (more) =>
  async ({ alpha, bravo }) => {
    const { pid } = await startServer(alpha, more);
    const server = { address: alpha.wan("net1").address, port: 11194 };
    await startStockClient(bravo, secretFiles(bravo).ovpnConfigFile + more, server);
    return [pid];
  };

const daemons =
  (flags) =>
  async ({ alpha, bravo }) => {
    for (const site of [alpha, bravo]) await site.start(flags);
    await Promise.all([alpha, bravo].map((site) => site.untilGatewaysUp()));
    return tunnelsOf(alpha.daemon);
  };

async function builtinToStock({ alpha, bravo }) {
  await startServer(alpha, handTuning);
  keepOnePort(bravo);
  editResources(bravo, "WorkerSliceGateway", dialStockServer(alpha));
  await bravo.start(builtin);
  await bravo.untilGatewaysUp();
  return [];
}

async function wireGuard(sites) {
  const keys = new Map();
  for (const [site] of bothWays(sites)) {
    const file = join(site.folder, "wireguard.key");
    writeFileSync(file, await site.pod.run("wg", "genkey"));
    keys.set(site, { file, public: (await site.pod.run("sh", "-c", 'wg pubkey <"$0"', file)).trim() });
  }
  const pids = [];
  for (const [site, peer] of bothWays(sites)) {
    await forward(site);
    // Its control socket is under /run, which is made private.
    const setUp = `wg set wg0 private-key "$0" listen-port 51820 peer "$1" endpoint "$2":51820 allowed-ips "$3"`;
    const script = `mount -t tmpfs none /run; (until ${setUp}; do sleep 0.1; done) & exec wireguard-go --foreground wg0`;
    const words = [keys.get(site).file, keys.get(peer).public, peer.wan("net1").address, subnets[peer.name]];
    pids.push(site.pod.start(["unshare", "--mount", "sh", "-c", script, ...words]).pid);
    const route = () => site.pod.ip("link set wg0 up", `route replace ${subnets[peer.name]} dev wg0`);
    await until("wireguard-go's device", () => route().then(() => true));
  }
  return pids.slice(0, 1);
}

export const contenders = {
  "built in": daemons(builtin),
  "built in, to tuned stock": builtinToStock,
  "slicegate on stock": daemons([]),
  "stock, upstream's settings": stock(""),
  "stock, hand-tuned": stock(handTuning),
  "wireguard-go": wireGuard,
  "plain forwarding": ({ alpha, bravo }) => Promise.all([alpha, bravo].map(forward)).then(() => []),
};
