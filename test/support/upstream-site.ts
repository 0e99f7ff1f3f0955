// A site as an upstream worker lays it out: a pod for each tunnel, behind a node that is also the slice's router.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { editResources } from "./lab.ts";
import { secretFiles, startStockClient, startStockServer } from "./stock-openvpn.ts";

/** Answers GetStatus with a pod name alone. */
const sidecar = `
  const grpc = require("@grpc/grpc-js");
  const name = Buffer.from(process.argv[1]);
  const same = (bytes) => bytes;
  const server = new grpc.Server();
  server.register("/sidecar.GwSidecarService/GetStatus", (_, answer) => answer(null, Buffer.from([10, 1, 120, 26, name.length, ...name])), same, same, "unary");
  server.bindAsync("0.0.0.0:5000", grpc.ServerCredentials.createInsecure(), () => console.log("listening"));`;

export class UpstreamSite {
  pods = new Map();
  made = 0;

  static async on(site, remoteSubnet) {
    await site.pod.ip(`route replace default via ${site.wan("net1").nextHop}`);
    await site.pod.sysctl({ "net/ipv4/ip_forward": 1, "net/ipv4/fib_multipath_hash_policy": 1 });
    await site.pod.nft(`table ip node {
      chain ports { type nat hook prerouting priority -100; }
      chain out { type nat hook postrouting priority 100; ip saddr 172.20.0.0/16 oifname net1 masquerade; }
    }`);
    return Object.assign(new UpstreamSite(), { site, remoteSubnet });
  }

  async newPod(name) {
    const { site } = this;
    const net = `172.20.${++this.made}`;
    const pod = await site.pod.lab.host(name);
    await site.pod.lab.link(
      { host: site.pod, device: `pod${this.made}`, addresses: [`${net}.1/30`] },
      { host: pod, device: "eth0", addresses: [`${net}.2/30`] },
    );
    const folder = join(site.folder, `pod${this.made}`);
    mkdirSync(folder);
    return { pod, folder, address: `${net}.2`, wan: () => ({ nextHop: `${net}.1` }) };
  }

  async startServer(name, files, port) {
    const place = await this.newPod(name);
    const openVpn = await startStockServer(place, files);
    await this.site.pod.nft(`add rule ip node ports udp dport ${port} dnat to ${place.address}:11194`);
    this.pods.set(name, { ...place, openVpn, port });
  }

  async startClient(name, files, address, port) {
    const place = await this.newPod(name);
    await place.pod.start([process.execPath, "-e", sidecar, `${name}-5d4f8-x7k2p`]).prints(/listening/);
    const openVpn = await startStockClient(place, files.ovpnConfigFile, { address, port });
    this.pods.set(name, { ...place, openVpn, port });
  }

  /** Spreads the slice's flows over these pods. */
  route(names = [...this.pods.keys()]) {
    const hops = names.map((name) => `nexthop via ${this.pods.get(name).address}`);
    return this.site.pod.ip(`route replace ${this.remoteSubnet} ${hops.join(" ")}`);
  }

  async remove(name) {
    await this.pods.get(name).openVpn.stop("SIGKILL");
    this.pods.delete(name);
  }
}

/** Upstream's ccd file passes only the first /24 of a client's subnet, so its app needs an address there. */
export async function appInFirstBlock({ app }) {
  await app.host.ip(
    "address flush dev eth0",
    "address add 10.1.16.10/20 dev eth0",
    "route replace default via 10.1.16.1",
  );
  return { host: app.host, address: "10.1.16.10" };
}

/** Starts bravo as the client of two stock servers at alpha, which has one address. */
export async function clientOfUpstream({ alpha, bravo }) {
  const upstream = await UpstreamSite.on(alpha, "10.1.16.0/20");
  let ports;
  editResources(bravo, "WorkerSliceGateway", ({ spec: { remoteGatewayConfig: remote } }) => {
    ports = remote.nodePorts;
    remote.nodeIps = [alpha.wan("net1").address];
  });
  for (const [index, port] of ports.entries())
    await upstream.startServer(`red-alpha-bravo-${index}-0`, secretFiles(alpha), port);
  await upstream.route();
  await bravo.start();
  await bravo.untilGatewaysUp();
  return { upstream, app: await appInFirstBlock(bravo) };
}
