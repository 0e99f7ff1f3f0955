// Stock OpenVPN in a site's pod, started as KubeSlice's own gateway starts it.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { editResources, readDocuments } from "./lab.ts";

/** The files in the site's first Secret. */
export function secretFiles(site) {
  return decodeFiles(readDocuments(join(site.files.resources, "red.secrets.yaml"))[0]);
}

export function decodeFiles({ data }) {
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, Buffer.from(value, "base64").toString()]));
}

export function encodeFiles(files) {
  return Object.fromEntries(Object.entries(files).map(([key, text]) => [key, Buffer.from(text).toString("base64")]));
}

export const ownFiles = (server, client) => ({ server: secretFiles(server), client: secretFiles(client) });

export function useFiles(site, files) {
  editResources(site, "Secret", (secret) => (secret.data = encodeFiles(files)));
}

async function routeAsSidecar(site, remoteSubnet, remoteVpnIp) {
  await site.pod.sysctl({ "net/ipv4/ip_forward": 1 });
  await until("OpenVPN's device", () =>
    site.pod.ip(`route replace ${remoteSubnet} via ${remoteVpnIp}`).then(() => true),
  );
}

export async function startStockClient(
  site,
  configText,
  { address, port, remoteSubnet = "10.1.0.0/20", remoteVpnIp = "10.1.255.1", program = "openvpn" },
) {
  const file = join(site.folder, "openvpn_client.ovpn");
  writeFileSync(file, configText);
  await site.pod.ip(`route replace default via ${site.wan("net1").nextHop}`);
  const args = [
    "--remote",
    address,
    "--port",
    String(port),
    "--ping-restart",
    "15",
    "--proto",
    "udp",
    "--txqueuelen",
    "5000",
  ];
  const client = site.pod.start([program, ...args, "--config", file], { cwd: site.folder });
  await client.prints(/Initialization Sequence Completed/);
  await routeAsSidecar(site, remoteSubnet, remoteVpnIp);
  return client;
}

/** Listens on 11194, with the files under a private /etc/openvpn, where its configuration expects them. */
export async function startStockServer(site, files, { clientName = "red-bravo-alpha", program = "openvpn" } = {}) {
  const root = join(site.folder, "etc-openvpn");
  const pathOf = (directive) => new RegExp(`^${directive} /etc/openvpn/(\\S+)`, "m").exec(files.ovpnConfigFile)[1];
  const layout = {
    "openvpn.conf": files.ovpnConfigFile,
    [`ccd/${clientName}`]: files.ccdFile,
    [pathOf("ca")]: files.pkiCACertFile,
    [pathOf("dh")]: files.pkiDhPemFile,
    [pathOf("cert")]: files.pkiIssuedCertFile,
    [pathOf("key")]: files.pkiPrivateKeyFile,
    [pathOf("tls-auth")]: files.pkiTAKeyFile,
  };
  for (const [path, text] of Object.entries(layout)) {
    mkdirSync(dirname(join(root, path)), { recursive: true, mode: 0o755 });
    writeFileSync(join(root, path), text);
  }
  await site.pod.ip(`route replace default via ${site.wan("net1").nextHop}`);
  const script = 'mount --bind "$0" /etc/openvpn && exec "$1" --config /etc/openvpn/openvpn.conf';
  const server = site.pod.start(["unshare", "--mount", "sh", "-c", script, root, program]);
  await server.prints(/Initialization Sequence Completed/);
  await routeAsSidecar(site, "10.1.16.0/20", "10.1.255.2");
  return server;
}

/** Points a client's gateway at the one port and address that `startStockServer` listens on. */
export function dialStockServer(server) {
  const address = server.wan("net1").address;
  return ({ spec }) =>
    Object.assign(spec.remoteGatewayConfig, {
      nodePort: 11194,
      nodePorts: [11194],
      nodeIp: address,
      nodeIps: [address],
    });
}
