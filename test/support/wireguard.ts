// Sites with WireGuard gateways, and stock WireGuard in the place of a site's daemon.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { editResources, readDocuments, stoppedSites } from "./lab.ts";
import { keepOnePort, secretsFile } from "./paths.ts";

export const wireGuard = ["--type", "wireguard"];
const upstreamPort = 11_194;

/**
 * Has the site's daemon run as on a user's host, with a /dev/net/tun that all may open. Its /run is the lab's, so that
 * the lab's daemons share wireguard-go's folder and leave nothing on this machine.
 */
export function onOneHost(site) {
  const run = join(site.pod.lab.folder, "run");
  mkdirSync(run, { recursive: true });
  const script = `mount --bind ${run} /run; mount -t tmpfs net /dev/net; mknod -m 666 /dev/net/tun c 10 200; exec "$@"`;
  const launch = site.launch.bind(site);
  site.host = ["unshare", "--mount", "sh", "-ec", script, "sh"];
  site.launch = (flags, wrapper = []) => launch(flags, [...site.host, ...wrapper]);
}

export async function stoppedWireGuardSites(t, pairFlags = []) {
  const sites = await stoppedSites(t, [...wireGuard, ...pairFlags]);
  [sites.alpha, sites.bravo].forEach(onOneHost);
  return sites;
}

/** The two keys of a Secret, by default the site's own. */
export function keysIn(site, { data } = readDocuments(secretsFile(site))[0]) {
  const find = (part) => atob(Object.entries(data).find(([name]) => name.includes(part))[1]).trim();
  return { privateKey: find("Private"), peerPublicKey: find("Public") };
}

/** Whether this kernel makes WireGuard devices, as ip finds it. */
export async function expectedEngine(lab) {
  const scratch = await lab.host("scratch");
  return (await scratch.start(["ip", "link", "add", "wg0", "type", "wireguard"]).ended) === 0
    ? "wireguard-kernel"
    : "wireguard-go";
}

/** A site's pod with the device wg0, set up by hand as KubeSlice's gateway pod is: by wg, with its port, MTU and keepalive. */
export class StockWireGuard {
  constructor(site) {
    this.site = site;
    const [{ spec }] = readDocuments(join(site.files.resources, "red.yaml")).filter(
      ({ kind }) => kind === "WorkerSliceGateway",
    );
    this.spec = spec;
    this.keys = keysIn(site);
  }

  /** Makes the peer's gateway fit: it has one port, which a stock server listens on at its first WAN. */
  prepare(peer) {
    keepOnePort(peer);
    if (this.spec.gatewayHostType === "Server")
      editResources(peer, "WorkerSliceGateway", ({ spec }) => {
        const { address } = this.site.uplinks[0];
        Object.assign(spec.remoteGatewayConfig, {
          nodeIp: address,
          nodeIps: [address],
          nodePort: upstreamPort,
          nodePorts: [upstreamPort],
        });
      });
    return this;
  }

  async start() {
    const { pod, folder, uplinks } = this.site;
    const { gatewayHostType, localGatewayConfig: local, remoteGatewayConfig: remote } = this.spec;
    // wireguard-go's socket has a fixed path, so it gets a /run of its own.
    const script =
      "mount -t tmpfs run /run; ip link add wg0 type wireguard || exec wireguard-go -f wg0; exec sleep infinity";
    this.program = pod.start(["unshare", "--mount", "sh", "-ec", script]);
    await until("stock WireGuard to make its device", () => pod.run("ip", "link", "show", "wg0"));
    await until("stock WireGuard to answer", () => this.wg("show", "wg0"));
    const file = join(folder, "wg0.conf");
    writeFileSync(
      file,
      `[Interface]
      PrivateKey = ${this.keys.privateKey}
      ListenPort = ${upstreamPort}
      [Peer]
      PublicKey = ${this.keys.peerPublicKey}
      AllowedIPs = ${remote.vpnIp}/32, ${remote.gatewaySubnet}
      PersistentKeepalive = 25
      ${gatewayHostType === "Client" ? `Endpoint = ${remote.nodeIps[0]}:${remote.nodePorts[0]}` : ""}\n`,
    );
    await pod.sysctl({ "net/ipv4/ip_forward": 1 });
    await pod.ip(`route replace default via ${uplinks[0].nextHop}`);
    await this.wg("setconf", "wg0", file);
    await pod.ip(
      `address add ${local.vpnIp}/32 dev wg0`,
      "link set wg0 mtu 1300 up",
      ...[`${remote.vpnIp}/32`, remote.gatewaySubnet].map((prefix) => `route add ${prefix} dev wg0`),
    );
    return this;
  }

  /** As a new pod would start. */
  async restart(keys = this.keys) {
    await this.site.pod.ip("link delete wg0");
    await this.program.stop();
    this.keys = keys;
    await this.start();
  }

  wg(...args) {
    return this.site.pod.run("nsenter", `--mount=/proc/${this.program.pid}/ns/mnt`, "wg", ...args);
  }

  async lastHandshake() {
    return Number((await this.wg("show", "wg0", "latest-handshakes")).split("\t")[1]);
  }
}

/** One site runs slicegate in `role`, and the other stock WireGuard. Resolves once the gateway is up. */
export async function besideStock(t, role, wrapper = []) {
  const { lab, alpha, bravo } = await stoppedWireGuardSites(t);
  const [site, peer] = role === "Server" ? [alpha, bravo] : [bravo, alpha];
  const stock = new StockWireGuard(peer).prepare(site);
  if (role === "Client") await stock.start();
  await site.start([], wrapper);
  if (role === "Server") await stock.start();
  await site.untilGatewaysUp();
  return { lab, site, peer, stock };
}

/** The fields of /proc/PID/status. */
export function processStatus(pid) {
  const lines = readFileSync(`/proc/${pid}/status`, "utf8").trim().split("\n");
  return Object.fromEntries(lines.map((line) => line.split(/:\s*/)));
}
