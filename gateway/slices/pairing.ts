import { distinct } from "../../native/collections/diff.ts";
import { hasErrors, problem, refusal, type Outcome, type Problem } from "../../native/errors/problem.ts";
import { familyOf, parseAddress } from "../../native/net/address.ts";
import { decode } from "../../native/parsing/decode.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import { readOpenVpnProfile } from "../credentials/openvpn-profile.ts";
import { checkGateway, dialledHosts, mayDial, type GatewayContext } from "./gateway-rules.ts";
import type { GatewayEnd, Pairing } from "./model.ts";
import { gatewaySchema, type GatewaySpec } from "./schemas.ts";
import { readCredentials, tunnelKinds } from "./tunnel-kinds.ts";

const decodeGateway = readOnce(({ body, origin }: Resource) => decode(gatewaySchema, body, origin, "warn"));

function toEnd({ gatewayName, gatewaySubnet, vpnIp }: GatewaySpec["localGatewayConfig"]): GatewayEnd {
  return { gatewayName, subnet: gatewaySubnet, vpnIp };
}

/** Returns what a client's spec still lacks before it can dial, as phrases for a message. */
function missingToDial(spec: GatewaySpec): string[] {
  if (spec.gatewayHostType === "Server") return [];
  const addressField = spec.gatewayConnectivityType === "LoadBalancer" ? "loadBalancerIps" : "nodeIps";
  return [
    ...(dialledHosts(spec).length === 0 ? [`address (${addressField})`] : []),
    ...(spec.remoteGatewayConfig.ports.length === 0 ? ["ports (nodePorts)"] : []),
  ];
}

export interface CertificateDates {
  nowMs: number;
  /** How long before its end a certificate is worth a warning. */
  warnMs: number;
}

/**
 * Returns a problem if the certificate is expired, not yet valid or about to expire. It does not refuse the gateway:
 * the clock may be wrong, and OpenVPN checks the dates at each handshake.
 */
export function checkDates(secret: Resource, { nowMs, warnMs }: CertificateDates): Problem[] {
  const { value: profile } = readOpenVpnProfile(secret);
  if (!profile) return [];
  const { validFromMs, validUntilMs } = profile;
  // Warn only in the last third of its life, or a certificate made for a week would warn from its first day.
  if (nowMs >= validFromMs && validUntilMs - nowMs > Math.min(warnMs, (validUntilMs - validFromMs) / 3)) return [];
  const dayOf = (ms: number): string => new Date(ms).toISOString().slice(0, 10);
  const from = dayOf(validFromMs);
  const until = dayOf(validUntilMs);
  if (nowMs >= validFromMs && nowMs <= validUntilMs) {
    const message = `the certificate expires on ${until}. Make the pair's Secrets again; the tunnels take new keys without an outage.`;
    return [problemAt("certificate-expiring", secret.origin, [], message)];
  }
  const message = `the certificate is valid from ${from} until ${until}. Make the pair's Secrets again, or set the clock.`;
  return [problemAt("certificate-unfit", secret.origin, [], message)];
}

/**
 * Checks a gateway and its Secret, and returns the pairing that runs its tunnels. Returns no value if either is invalid
 * or incomplete. Problems with the Secret are reported on the gateway, as that is what they stop. `dateProblems` is
 * what `checkDates` says of the Secret.
 */
export function readPairing(
  gateway: Resource,
  secret: Resource | undefined,
  context: GatewayContext,
  dateProblems: readonly Problem[],
): Outcome<Pairing> {
  const { origin } = gateway;
  const decoded = decodeGateway(gateway);
  if (!decoded.value) return { problems: decoded.problems };
  const { spec } = decoded.value;
  const problems = [...decoded.problems, ...checkGateway(spec, origin, context)];
  const protocol = spec.gatewayProtocol === "TCP" ? "tcp" : "udp";
  const kind = tunnelKinds[spec.gatewayType][protocol];
  if (!kind) {
    const message = `a ${spec.gatewayType} gateway runs only over UDP. At both ends, set gatewayProtocol to UDP or gatewayType to OpenVPN.`;
    problems.push(problemAt("value-invalid", origin, ["spec", "gatewayProtocol"], message));
  }
  if (!kind || hasErrors(problems)) return { problems };

  if (!secret) {
    const name = spec.gatewayCredentials.secretName ?? gateway.name;
    const message = `waiting for the Secret ${name}. Add it, in the gateway's namespace.`;
    return refusal(
      ...problems,
      problemAt("secret-missing", origin, ["spec", "gatewayCredentials", "secretName"], message),
    );
  }
  const ofGateway = ({ code, message }: Problem): Problem =>
    problem(code, origin, `${secret.origin.object}: ${message}`);
  const { value: profile, problems: secretProblems } = readCredentials(secret, kind.type, spec.gatewayHostType);
  if (!profile) return refusal(...problems, ...secretProblems.map(ofGateway));
  const { gatewayName } = spec.localGatewayConfig;
  if (profile.type === "OpenVPN" && profile.commonName !== gatewayName) {
    const message = `the certificate names "${profile.commonName ?? ""}", and the peer expects ${gatewayName}. Is this another gateway's Secret?`;
    return refusal(...problems, ofGateway(problemAt("certificate-unfit", secret.origin, [], message)));
  }
  if (profile.type === "OpenVPN") problems.push(...dateProblems.map(ofGateway));

  const missing = missingToDial(spec);
  if (missing.length > 0) {
    const message = `waiting for the server's ${missing.join(" and ")}.`;
    return refusal(...problems, problemAt("gateway-pending", origin, ["spec", "remoteGatewayConfig"], message));
  }
  const isServer = spec.gatewayHostType === "Server";
  const hosts = isServer ? [] : dialledHosts(spec);
  const found = distinct(hosts.flatMap((host) => parseAddress(host) ?? context.names.get(host) ?? []));
  const addresses = found.filter((address) => familyOf(address) === 4 && mayDial(address, context.sliceSubnet));
  for (const address of found.filter((one) => !mayDial(one, context.sliceSubnet))) {
    const message = `the server's address ${address} is never dialled: it is loopback, link-local, multicast or inside the slice. Check that WAN's lease, or the name and DNS.`;
    problems.push(problemAt("address-refused", origin, ["spec", "remoteGatewayConfig"], message, "warning"));
  }
  const pairing: Pairing = {
    role: spec.gatewayHostType,
    kind,
    protocol,
    local: toEnd(spec.localGatewayConfig),
    remote: toEnd(spec.remoteGatewayConfig),
    ports: (isServer ? spec.localGatewayConfig : spec.remoteGatewayConfig).ports,
    hosts,
    addresses,
    profile,
    isRelay: spec.routeEntireSliceSubnet,
  };
  return { value: pairing, problems };
}
