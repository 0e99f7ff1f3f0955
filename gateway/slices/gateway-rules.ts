// Checks on a gateway beyond its schema. They are needed because the hub is not trusted.
import type { Problem, ProblemCode } from "../../native/errors/problem.ts";
import {
  contains,
  familyOf,
  isLinkLocal,
  isSpecial,
  overlaps,
  parseAddress,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt, type FieldPath, type Origin } from "../../native/parsing/origin.ts";
import type { Pairing } from "./model.ts";
import type { GatewaySpec } from "./schemas.ts";

export interface GatewayContext {
  cluster: string | undefined;
  sliceSubnet: Prefix;
  /** The gateways that were admitted before this one, of all slices. */
  admitted: readonly { name: string; slice: string; pairing: Pairing }[];
  /** TCP ports that the daemon itself listens on. */
  ownPorts: readonly number[];
  names: ReadonlyMap<string, Address[]>;
}

type Refuse = (code: ProblemCode, path: FieldPath, message: string) => void;

export function dialledHosts({ gatewayConnectivityType: type, remoteGatewayConfig: remote }: GatewaySpec): string[] {
  return type === "LoadBalancer" ? remote.loadBalancerIps : remote.nodeIps;
}

/** Whether a client may connect to this address: not loopback, link-local, multicast or inside the slice. */
export function mayDial(address: Address, sliceSubnet: Prefix): boolean {
  return !isSpecial(address) && !isLinkLocal(address) && !contains(sliceSubnet, address);
}

function checkSubnets(spec: GatewaySpec, { sliceSubnet, admitted }: GatewayContext, refuse: Refuse): void {
  const { localGatewayConfig: local, remoteGatewayConfig: remote } = spec;
  for (const end of ["localGatewayConfig", "remoteGatewayConfig"] as const) {
    for (const key of ["gatewaySubnet", "vpnIp"] as const) {
      const message = `${spec[end][key]} lies outside the slice's subnet, ${sliceSubnet}.`;
      if (!contains(sliceSubnet, spec[end][key])) refuse("subnet-refused", [end, key], message);
    }
  }
  const remotePath = ["remoteGatewayConfig", "gatewaySubnet"];
  if (overlaps(local.gatewaySubnet, remote.gatewaySubnet)) {
    refuse(
      "subnet-refused",
      remotePath,
      `${remote.gatewaySubnet} overlaps this cluster's own, ${local.gatewaySubnet}.`,
    );
  }
  const network = (address: Address): string => address.replace(/\d+$/, "");
  if (local.vpnIp === remote.vpnIp || network(local.vpnIp) !== network(remote.vpnIp)) {
    refuse(
      "address-refused",
      ["remoteGatewayConfig", "vpnIp"],
      `expected another address in the /24 of ${local.vpnIp}.`,
    );
  }
  for (const { name, pairing } of admitted.filter(({ slice }) => slice === spec.sliceName)) {
    if (pairing.local.subnet !== local.gatewaySubnet) {
      refuse(
        "subnet-refused",
        ["localGatewayConfig", "gatewaySubnet"],
        `expected ${pairing.local.subnet}, as ${name} has.`,
      );
    }
    if (overlaps(pairing.remote.subnet, remote.gatewaySubnet)) {
      refuse(
        "subnet-refused",
        remotePath,
        `${remote.gatewaySubnet} overlaps ${pairing.remote.subnet}, which ${name} leads to.`,
      );
    }
  }
}

function checkServerPorts(spec: GatewaySpec, { admitted, ownPorts }: GatewayContext, refuse: Refuse): void {
  const protocol = spec.gatewayProtocol.toLowerCase();
  const path = ["localGatewayConfig", "nodePorts"];
  for (const port of spec.localGatewayConfig.ports) {
    // The WANs are opened to this port, so the hub must not be able to name SSH's.
    if ((port < 1024 && port !== 443) || (protocol === "tcp" && ownPorts.includes(port))) {
      refuse("port-refused", path, `port ${port} is reserved. Use 443, or a free port from 1024 up.`);
    }
    const rival = admitted.find(
      ({ pairing }) => pairing.role === "Server" && pairing.protocol === protocol && pairing.ports.includes(port),
    );
    if (rival)
      refuse("port-refused", path, `${rival.name} already listens on port ${port}. Give each gateway its own.`);
  }
}

function checkDialledAddresses(spec: GatewaySpec, { sliceSubnet }: GatewayContext, refuse: Refuse): void {
  const path = ["remoteGatewayConfig", spec.gatewayConnectivityType === "LoadBalancer" ? "loadBalancerIps" : "nodeIps"];
  const hosts = dialledHosts(spec);
  const addresses = hosts.flatMap((host) => parseAddress(host) ?? []);
  // One of the server's WANs may have been leased an address inside the slice. If there is another address to dial,
  // that one is only skipped and the gateway is not refused.
  const hasOther = addresses.length < hosts.length || addresses.some((address) => mayDial(address, sliceSubnet));
  for (const address of addresses.filter((one) => !(hasOther && contains(sliceSubnet, one)))) {
    if (!mayDial(address, sliceSubnet)) {
      refuse(
        "address-refused",
        path,
        `${address} is never dialled: it is loopback, link-local, multicast or inside the slice.`,
      );
    }
  }
  if (
    addresses.length > 0 &&
    addresses.length === hosts.length &&
    addresses.every((address) => familyOf(address) === 6)
  ) {
    refuse("address-refused", path, "tunnels run over IPv4. Give the server an IPv4 address.");
  }
}

/**
 * Checks a gateway's limits, subnets, ports and addresses, also against the gateways already admitted. Any problem that
 * it returns refuses the gateway.
 */
export function checkGateway(spec: GatewaySpec, origin: Origin, context: GatewayContext): Problem[] {
  const problems: Problem[] = [];
  const refuse: Refuse = (code, path, message) => problems.push(problemAt(code, origin, ["spec", ...path], message));
  const isServer = spec.gatewayHostType === "Server";
  const server = isServer ? "localGatewayConfig" : "remoteGatewayConfig";
  if (spec[server].ports.length > limits.pathsPerGateway) {
    refuse("limit-exceeded", [server, "nodePorts"], `a gateway may have at most ${limits.pathsPerGateway} ports.`);
  }
  if (context.admitted.length >= limits.gateways) {
    refuse("limit-exceeded", [], `one daemon runs at most ${limits.gateways} gateways. Share them among several.`);
  }
  if (spec.localGatewayConfig.clusterName !== context.cluster) {
    refuse(
      "value-invalid",
      ["localGatewayConfig", "clusterName"],
      `expected ${context.cluster ?? ""}, as its worker-cluster label says.`,
    );
  }
  checkSubnets(spec, context, refuse);
  if (isServer) checkServerPorts(spec, context, refuse);
  else checkDialledAddresses(spec, context, refuse);
  return problems;
}
