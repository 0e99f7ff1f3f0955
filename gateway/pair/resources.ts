// The objects that KubeSlice's controller and certificate generator would make, so that their gateway runs on these too.
import { hostOf, netmaskOf } from "../../native/net/address.ts";
import type { Role } from "../credentials/profile.ts";
import { createdAnnotation, publicKeyOf, wireGuardFiles } from "../credentials/wireguard-profile.ts";
import type { PairKeys } from "./certificates.ts";
import { blockIndex, gatewayName, gatewayNumber, gatewayTypeOf, hasSite, portsOf, vpnAddress } from "./layout.ts";
import type { Layout, LayoutSite, SitePair } from "./layout.ts";
import type { WireGuardKeys } from "./wireguard-keys.ts";

const apiVersion = "worker.kubeslice.io/v1alpha1";

/** One site's WorkerSliceConfig. */
export function sliceConfigOf(layout: Layout, site: LayoutSite): object {
  const { slice, namespace, subnet, protocol } = layout;
  const qos = { ...layout.qos, ...site.qos };
  return {
    apiVersion,
    kind: "WorkerSliceConfig",
    metadata: {
      name: `${slice}-${site.name}`,
      namespace,
      labels: { "original-slice-name": slice, "worker-cluster": site.name },
    },
    spec: {
      sliceName: slice,
      sliceSubnet: subnet,
      clusterSubnetCIDR: site.block,
      octet: blockIndex(site.block),
      sliceType: "Application",
      sliceIpamType: "Local",
      sliceGatewayProvider: {
        sliceGatewayType: gatewayTypeOf(layout),
        sliceCaType: "Local",
        sliceGatewayProtocol: protocol.toUpperCase(),
      },
      qosProfileDetails: {
        queueType: "HTB",
        tcType: "BANDWIDTH_CONTROL",
        bandwidthCeilingKbps: qos.ceilingKbps,
        bandwidthGuaranteedKbps: qos.guaranteedKbps,
        priority: qos.priority,
        dscpClass: qos.dscpClass,
      },
    },
  };
}

/** A pair's two sites, as the end with this role sees them. */
function endsOf({ sites }: Layout, pair: SitePair, role: Role): [local: LayoutSite, remote: LayoutSite] {
  const [server, client] = [pair.server, pair.client].map((name) => sites.find((site) => site.name === name));
  if (!server || !client) throw new TypeError(`the layout lacks ${pair.server} or ${pair.client}`);
  return role === "Server" ? [server, client] : [client, server];
}

/** The pairs that a site is in, each with its role there. */
export function endsAt({ pairs }: Layout, site: string): { pair: SitePair; role: Role }[] {
  return pairs
    .filter((pair) => hasSite(pair, site))
    .map((pair) => ({ pair, role: pair.server === site ? "Server" : "Client" }));
}

/** All that a site's resource file holds. */
export function resourcesOf(layout: Layout, site: LayoutSite): object[] {
  const gateways = endsAt(layout, site.name).map(({ pair, role }) => gatewayOf(layout, pair, role));
  return [sliceConfigOf(layout, site), ...gateways];
}

/** The WorkerSliceGateway for one end of a pair. */
export function gatewayOf(layout: Layout, pair: SitePair, role: Role): object {
  const [local, remote] = endsOf(layout, pair, role);
  const name = gatewayName(layout.slice, local.name, remote.name);
  // Upstream's old workers read only the singular fields and its new ones only the plural.
  const end = (site: LayoutSite, other: LayoutSite): object => ({
    clusterName: site.name,
    gatewayName: gatewayName(layout.slice, site.name, other.name),
    gatewaySubnet: site.block,
    vpnIp: vpnAddress(layout.subnet, site.name === pair.server ? "server" : "client"),
    ...(site.addresses.length > 0 ? { nodeIp: site.addresses[0], nodeIps: site.addresses } : {}),
    ...(site.name === pair.server ? { nodePort: pair.port, nodePorts: portsOf(pair) } : {}),
  });
  const labels = { "original-slice-name": layout.slice, "worker-cluster": local.name, "remote-cluster": remote.name };
  return {
    apiVersion,
    kind: "WorkerSliceGateway",
    metadata: { name, namespace: layout.namespace, labels },
    spec: {
      sliceName: layout.slice,
      gatewayType: gatewayTypeOf(layout),
      gatewayHostType: role,
      gatewayConnectivityType: "NodePort",
      gatewayProtocol: layout.protocol.toUpperCase(),
      gatewayNumber: gatewayNumber(local.block, remote.block),
      gatewayCredentials: { secretName: name },
      localGatewayConfig: end(local, remote),
      remoteGatewayConfig: end(remote, local),
      ...(remote.name === layout.relay ? { routeEntireSliceSubnet: true } : {}),
    },
  };
}

function lines(...items: string[]): string {
  return `${items.join("\n")}\n`;
}

function sharedDirectives({ protocol }: Layout): string[] {
  return [
    "dev tun",
    `proto ${protocol}`,
    "tun-mtu 1300",
    "cipher AES-256-CBC",
    "auth SHA256",
    "user nobody",
    "group nogroup",
    "persist-key",
    "persist-tun",
  ];
}

function serverFiles(layout: Layout, pair: SitePair, keys: PairKeys): Record<string, string> {
  const [server, client] = endsOf(layout, pair, "Server");
  // Upstream's worker mounts the Secret's keys under these names.
  const stem = `${server.name}-${layout.slice}-${gatewayNumber(server.block, client.block)}.vpn.aveshasystems.com`;
  return {
    ovpnConfigFile: lines(
      `server ${vpnAddress(layout.subnet, "network")} 255.255.255.0`,
      "topology subnet",
      "port 11194",
      ...sharedDirectives(layout),
      "keepalive 10 60",
      "txqueuelen 5000",
      "ca /etc/openvpn/pki/ca.crt",
      "dh /etc/openvpn/pki/dh.pem",
      `cert /etc/openvpn/pki/issued/${stem}.crt`,
      `key /etc/openvpn/pki/private/${stem}.key`,
      `tls-auth /etc/openvpn/pki/${stem}-ta.key`,
      "key-direction 0",
      "client-config-dir /etc/openvpn/ccd",
      "ccd-exclusive",
      "verb 3",
    ),
    ccdFile: lines(
      `iroute ${hostOf(client.block)} ${netmaskOf(client.block)}`,
      `ifconfig-push ${vpnAddress(layout.subnet, "client")} 255.255.255.0`,
    ),
    pkiCACertFile: keys.ca,
    pkiDhPemFile: keys.dhParameters,
    pkiIssuedCertFile: keys.server.certificate,
    pkiPrivateKeyFile: keys.server.privateKey,
    pkiTAKeyFile: keys.tlsAuthKey,
  };
}

function clientFiles(layout: Layout, keys: PairKeys): Record<string, string> {
  const inline = {
    key: keys.client.privateKey,
    cert: keys.client.certificate,
    ca: keys.ca,
    "tls-auth": keys.tlsAuthKey,
  };
  const blocks = Object.entries(inline).map(([tag, pem]) => `<${tag}>\n${pem}</${tag}>`);
  return {
    ovpnConfigFile: lines(
      "client",
      "nobind",
      "remote-cert-tls server",
      "resolv-retry infinite",
      ...sharedDirectives(layout),
      "key-direction 1",
      ...blocks,
    ),
  };
}

function filesOf(layout: Layout, pair: SitePair, role: Role, keys: PairKeys | WireGuardKeys): Record<string, string> {
  if ("ca" in keys) return role === "Server" ? serverFiles(layout, pair, keys) : clientFiles(layout, keys);
  const { privateKey, peerPublicKey } = wireGuardFiles[role];
  const peer = role === "Server" ? "Client" : "Server";
  return { [privateKey]: lines(keys[role]), [peerPublicKey]: lines(publicKeyOf(keys[peer])) };
}

/** The Secret with one end's keys and, for OpenVPN, its files. */
export function secretOf(layout: Layout, pair: SitePair, role: Role, keys: PairKeys | WireGuardKeys): object {
  const [local, remote] = endsOf(layout, pair, role);
  const name = gatewayName(layout.slice, local.name, remote.name);
  const files = filesOf(layout, pair, role, keys);
  const dated = "createdAt" in keys ? { annotations: { [createdAnnotation]: keys.createdAt } } : {};
  return {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name, namespace: layout.namespace, ...dated },
    type: "Opaque",
    data: Object.fromEntries(Object.entries(files).map(([key, text]) => [key, Buffer.from(text).toString("base64")])),
  };
}
