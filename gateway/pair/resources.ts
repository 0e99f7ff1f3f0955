// The objects that KubeSlice's controller and certificate generator would make, so that their gateway runs on these too.
import { hostOf, netmaskOf } from "../../native/net/address.ts";
import type { Role } from "../credentials/profile.ts";
import { revocationAnnotation } from "../credentials/revocation.ts";
import type { PairKeys } from "./certificates.ts";
import { gatewayName, vpnAddress, type PlacedSite, type SitePair, type SliceRequest } from "./layout.ts";

const apiVersion = "worker.kubeslice.io/v1alpha1";

/** One site's WorkerSliceConfig. */
export function sliceConfigOf({ slice, namespace, subnet, qos, protocol }: SliceRequest, site: PlacedSite): object {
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
      clusterSubnetCIDR: site.subnet,
      octet: site.index,
      sliceType: "Application",
      sliceIpamType: "Local",
      sliceGatewayProvider: {
        sliceGatewayType: "OpenVPN",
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

function endsOf({ server, client }: SitePair, role: Role): [local: PlacedSite, remote: PlacedSite] {
  return role === "Server" ? [server, client] : [client, server];
}

/** The WorkerSliceGateway for one end of a pair. */
export function gatewayOf(request: SliceRequest, pair: SitePair, role: Role): object {
  const [local, remote] = endsOf(pair, role);
  const name = gatewayName(request, local, remote);
  // Upstream's old workers read only the singular fields and its new ones only the plural.
  const end = (site: PlacedSite, other: PlacedSite): object => ({
    clusterName: site.name,
    gatewayName: gatewayName(request, site, other),
    gatewaySubnet: site.subnet,
    vpnIp: vpnAddress(request, site === pair.server ? "server" : "client"),
    ...(site.addresses.length > 0 ? { nodeIp: site.addresses[0], nodeIps: site.addresses } : {}),
    ...(site === pair.server ? { nodePort: pair.ports[0], nodePorts: pair.ports } : {}),
  });
  const labels = { "original-slice-name": request.slice, "worker-cluster": local.name, "remote-cluster": remote.name };
  return {
    apiVersion,
    kind: "WorkerSliceGateway",
    metadata: { name, namespace: request.namespace, labels },
    spec: {
      sliceName: request.slice,
      gatewayType: "OpenVPN",
      gatewayHostType: role,
      gatewayConnectivityType: "NodePort",
      gatewayProtocol: request.protocol.toUpperCase(),
      gatewayNumber: pair.gatewayNumber,
      gatewayCredentials: { secretName: name },
      localGatewayConfig: end(local, remote),
      remoteGatewayConfig: end(remote, local),
    },
  };
}

function lines(...items: string[]): string {
  return `${items.join("\n")}\n`;
}

function sharedDirectives({ protocol }: SliceRequest): string[] {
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

function serverFiles(
  request: SliceRequest,
  { server, client, gatewayNumber }: SitePair,
  keys: PairKeys,
): Record<string, string> {
  // Upstream's worker mounts the Secret's keys under these names.
  const stem = `${server.name}-${request.slice}-${gatewayNumber}.vpn.aveshasystems.com`;
  return {
    ovpnConfigFile: lines(
      `server ${vpnAddress(request, "network")} 255.255.255.0`,
      "topology subnet",
      "port 11194",
      ...sharedDirectives(request),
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
      `iroute ${hostOf(client.subnet)} ${netmaskOf(client.subnet)}`,
      `ifconfig-push ${vpnAddress(request, "client")} 255.255.255.0`,
    ),
    pkiCACertFile: keys.ca,
    pkiDhPemFile: keys.dhParameters,
    pkiIssuedCertFile: keys.server.certificate,
    pkiPrivateKeyFile: keys.server.privateKey,
    pkiTAKeyFile: keys.tlsAuthKey,
  };
}

function clientFiles(request: SliceRequest, keys: PairKeys): Record<string, string> {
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
      ...sharedDirectives(request),
      "key-direction 1",
      ...blocks,
    ),
  };
}

/** The Secret with one end's keys and OpenVPN files. `markOf` gives a Secret's revocation mark by its name. */
export function secretOf(
  request: SliceRequest,
  pair: SitePair,
  role: Role,
  keys: PairKeys,
  markOf?: (name: string) => string | undefined,
): object {
  const name = gatewayName(request, ...endsOf(pair, role));
  const mark = markOf?.(name);
  const annotations = mark === undefined ? undefined : { [revocationAnnotation]: mark };
  const files = role === "Server" ? serverFiles(request, pair, keys) : clientFiles(request, keys);
  return {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name, namespace: request.namespace, annotations },
    type: "Opaque",
    data: Object.fromEntries(Object.entries(files).map(([key, text]) => [key, Buffer.from(text).toString("base64")])),
  };
}
