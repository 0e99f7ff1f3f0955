// Writes OpenVPN's configuration from checked values alone: numbers, addresses, names and re-encoded keys.
import { hostOf, netmaskOf, lengthOf, without, type Address, type Prefix } from "../../../native/net/address.ts";
import type { OpenVpnSpec } from "../engine.ts";
import { ciphers, clientName, dialling, handshakePacketBytes, keepaliveSeconds, vpnNetmask } from "../protocol.ts";
import { queueLines } from "./queues.ts";

export interface Host {
  managementSocket: string;
  /** An unprivileged group; distributions differ in its name. */
  group: string;
  /** Where that group may make a file. */
  temporaryFolder: string;
  /** The `client-config-dir`, which holds `clientFileLines`. Set only where AppArmor forbids OpenVPN to run commands. */
  clientFolder?: string;
  /** Whether OpenVPN also logs to its standard output. */
  usesOutput: boolean;
}

/** All that a server may tell a client. It cannot add a route, an address or a resolver. */
const acceptedPushes = ["peer-id ", "cipher ", "protocol-flags ", "key-derivation "];

function commonLines(
  { device, mark, protocol, profile, remote, renegotiateSeconds }: OpenVpnSpec,
  host: Host,
): string[] {
  return [
    `dev ${device}`,
    "dev-type tun",
    `tun-mtu ${profile.mtu}`,
    `mark ${mark}`,
    // The daemon owns addresses, routes and the MSS clamp. DCO would put routes in the main table.
    "ifconfig-noexec",
    "route-noexec",
    `max-packet-size ${handshakePacketBytes}`,
    "mssfix 0",
    "disable-dco",
    "user nobody",
    `group ${host.group}`,
    "persist-key",
    "persist-tun",
    "tls-version-min 1.2",
    "tls-timeout 1",
    `ping ${keepaliveSeconds.ping}`,
    // Its timeout follows the wall clock, so a forward step would end every tunnel. Probes notice silence instead.
    "ping-restart 0",
    `reneg-sec ${renegotiateSeconds}`,
    // With "?", a cipher is skipped if OpenSSL lacks it.
    `data-ciphers ${ciphers.map((name) => `?${name}`).join(":")}`,
    `auth ${profile.digest}`,
    ...(profile.keyDirection === undefined ? [] : [`key-direction ${profile.keyDirection}`]),
    `verify-x509-name ${remote.gatewayName} name`,
    ...queueLines(protocol),
    ...(protocol === "udp" ? ["fast-io"] : ["socket-flags TCP_NODELAY"]),
    // OpenVPN dials the daemon and exits when that connection ends, so even kill -9 leaves no orphan on a port.
    `management ${JSON.stringify(host.managementSocket)} unix`,
    "management-client",
    "management-hold",
    "verb 3",
    "suppress-timestamps",
  ];
}

/** A tunnel's configuration, with the sources that its process is started with. */
export type Launch = OpenVpnSpec & { sources: readonly Prefix[] };

/** A server takes packets from its client, and sends it packets, only for these subnets. */
function iroutes({ sources, local }: Launch): string[] {
  // OpenVPN takes no iroute for 0.0.0.0/0.
  const subnets = sources.flatMap((source) => (lengthOf(source) === 0 ? without(source, [local.subnet]) : source));
  return subnets.map((subnet) => `iroute ${hostOf(subnet)} ${netmaskOf(subnet)}`);
}

function addressLine({ remote }: OpenVpnSpec): string {
  return `ifconfig-push ${remote.vpnIp} ${vpnNetmask}`;
}

const stockKeepalive = ["ping 1", `ping-restart ${keepaliveSeconds.restart}`];

function stockPushes({ pushes }: OpenVpnSpec): string[] {
  return pushes.forStock.map((option) => `push "${option}"`);
}

/**
 * Returns a confined server's `client-config-dir` file. A file cannot test who connects, so it is written for either a
 * stock client or a slicegate. Both get the same pushes: a slicegate ignores them, and a stock client would recreate its
 * device if they changed between connections.
 */
export function clientFileLines(spec: Launch, isStock: boolean): string[] {
  return [...iroutes(spec), addressLine(spec), ...(isStock ? stockKeepalive : []), ...stockPushes(spec)];
}

/**
 * Has OpenVPN admit its client without the daemon, after TLS has checked the certificate and its name. Admission over
 * the management socket is asked for again at each renegotiation, so a stalled daemon would end the tunnel. Only a
 * command can tell a stock client, which needs a ping each second, from ours on a metered WAN.
 *
 * The command is a constant and runs unprivileged, once for each connection. OpenVPN adds a file's name as `$0`. The
 * client's IV_GUI_VER is only compared, and never run or written.
 */
function admissionLines(spec: Launch, { temporaryFolder, clientFolder }: Host): string[] {
  const folderLine = `tmp-dir ${JSON.stringify(temporaryFolder)}`;
  if (clientFolder !== undefined)
    return ["script-security 0", folderLine, `client-config-dir ${JSON.stringify(clientFolder)}`];
  const variable = (name: string, lines: string[]): string => `setenv ${name} '${lines.join("\\n")}\\n'`;
  // A line of the configuration holds 256 characters, so each iroute has a variable of its own.
  const routes = iroutes(spec);
  const collect = `n=${routes.length}; while [ $n != 0 ]; do eval FOR_ANY=\\$IROUTE_$n\\$FOR_ANY; n=$((n-1)); done`;
  const script = `${collect}; [ "$IV_GUI_VER" = ${clientName} ] && FOR_STOCK=; printf %b "$FOR_ANY$FOR_STOCK" >"$0"`;
  return [
    ...routes.map((line, index) => variable(`IROUTE_${index + 1}`, [line])),
    variable("FOR_ANY", [addressLine(spec)]),
    variable("FOR_STOCK", [...stockKeepalive, ...stockPushes(spec)]),
    "script-security 2",
    folderLine,
    `client-connect ${JSON.stringify(`/bin/sh -c '${script}'`)}`,
  ];
}

function serverLines(spec: Launch, host: Host): string[] {
  const { protocol, port, local, pushes } = spec;
  return [
    "mode server",
    "tls-server",
    "dh none",
    "remote-cert-tls client",
    `proto ${protocol === "udp" ? "udp4" : "tcp4-server"}`,
    `port ${port}`,
    // Answer from the address that was dialled, whichever WAN has it.
    ...(protocol === "udp" ? ["multihome"] : []),
    "topology subnet",
    `ifconfig ${local.vpnIp} ${vpnNetmask}`,
    ...pushes.forAny.map((option) => `push "${option}"`),
    // The default, 256, counts the iroutes and each host that is learnt behind them.
    "max-routes-per-client 65536",
    ...admissionLines(spec, host),
  ];
}

function clientLines({ protocol, port }: OpenVpnSpec, address: Address): string[] {
  return [
    "client",
    "nobind",
    // Through an exit, a packet may be for the server's own address. The socket's mark keeps it out of every tunnel.
    "allow-recursive-routing",
    "script-security 0",
    "remote-cert-tls server",
    `remote ${address} ${port} ${protocol === "udp" ? "udp4" : "tcp4-client"}`,
    `connect-timeout ${dialling.timeoutSeconds}`,
    // A server with this would keep its port for 2 s after the daemon is killed. It gets `client-kill` instead.
    ...(protocol === "udp" ? ["explicit-exit-notify 1"] : []),
    `setenv IV_GUI_VER ${clientName}`,
    "auth-retry nointeract",
    ...acceptedPushes.map((option) => `pull-filter accept "${option}"`),
    'pull-filter ignore ""',
  ];
}

/** Returns the whole configuration, with its keys inline. `dialled` is a client's server, and undefined for a server. */
export function renderConfiguration(spec: Launch, host: Host, dialled: Address | undefined): string {
  const { ca, certificate: cert, privateKey: key, tlsAuthKey } = spec.profile;
  const blocks = Object.entries({ ca, cert, key, "tls-auth": tlsAuthKey }).map(
    ([tag, pem]) => `<${tag}>\n${pem}</${tag}>`,
  );
  const roleLines = dialled ? clientLines(spec, dialled) : serverLines(spec, host);
  // A stalled daemon reads no output, and OpenVPN would block on it. The management socket's log never blocks.
  const quiet = host.usesOutput ? [] : ["log-append /dev/null"];
  return `${[...commonLines(spec, host), ...roleLines, ...blocks, ...quiet].join("\n")}\n`;
}
