import { coverageOf } from "../../cnf/ipsec/agreed.ts";
import { dials, type EspPlace, type IpsecChild, type RefusedTunnel } from "../../cnf/ipsec/model.ts";
import { isWide } from "../../cnf/ipsec/selectors.ts";
import { subnetsOf } from "../../cnf/ipsec/user-space.ts";
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { deviceWith, type Network } from "../../native/net/network.ts";
import { faults } from "../ipsec/faults.ts";
import type { IpsecRunner } from "../ipsec/runner.ts";
import type { TunnelWatch } from "../ipsec/tunnel-watch.ts";
import type { IpsecStatus, IpsecTunnelStatus } from "./types.ts";

const mostListed = 20;
const userSpaceLimits =
  "it has no transport mode, no start on demand and no tunnel that overlaps a route-based one, always sends ESP inside UDP, and is slower";

export interface ObservedIpsec {
  runner: IpsecRunner;
  refused: readonly RefusedTunnel[];
  esp: EspPlace | undefined;
  network: Network;
  isStandby: boolean;
}

/** A peer chooses its identity, which ends up on terminals. */
function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, " ").slice(0, 255);
}

/** A subnet that stands for the Internet, or is offered to any caller, is there for the peer to narrow. */
function narrowedSubnets(child: IpsecChild, watch: TunnelWatch): string[] {
  const sas = watch.installed(child);
  if (sas.length === 0 || watch.tunnel.remote === undefined) return [];
  return (["local", "remote"] as const).flatMap((end) => {
    const isAgreed = coverageOf(sas.flatMap((sa) => sa[`${end}Selectors`]));
    return subnetsOf(child[end]).filter((subnet) => !isWide(subnet) && !isAgreed(subnet));
  });
}

function connectionStatus(child: IpsecChild, watch: TunnelWatch): IpsecTunnelStatus["connections"][number] {
  const sas = watch.installed(child);
  const subnets = (agreed: string[], configured: IpsecChild["local"]): string[] =>
    sas.length > 0 ? distinct(agreed).slice(0, mostListed) : configured.map(({ text }) => text);
  return {
    name: child.name,
    up: sas.length > 0,
    cipher: sas.at(-1)?.cipher,
    localSubnets: subnets(
      sas.flatMap(({ localSelectors }) => localSelectors),
      child.local,
    ),
    remoteSubnets: subnets(
      sas.flatMap(({ remoteSelectors }) => remoteSelectors),
      child.remote,
    ),
    narrowedSubnets: narrowedSubnets(child, watch).slice(0, mostListed),
  };
}

function stateOf(
  watch: TunnelWatch,
  { runner, isStandby }: ObservedIpsec,
): Pick<IpsecTunnelStatus, "state" | "fault" | "reason"> {
  if (isStandby) return { state: "standby" };
  const obstacle = runner.obstacleOf(watch.tunnel);
  const fault = obstacle?.fault ?? watch.reason;
  const caller = fault === "no-proposal" ? watch.dialledFrom.join(" or ") : undefined;
  const reason = fault && [faults[fault], obstacle?.detail ?? caller].filter(Boolean).join(": ");
  return { state: obstacle ? "down" : watch.condition, fault, reason };
}

function tunnelStatus(watch: TunnelWatch, observed: ObservedIpsec): IpsecTunnelStatus {
  const { tunnel, established } = watch;
  return {
    ...tunnel.subject,
    name: tunnel.name,
    remote: tunnel.remote,
    device: tunnel.device,
    dials: dials(tunnel),
    ...stateOf(watch, observed),
    virtualAddresses: distinct(established.flatMap(({ virtualAddresses }) => virtualAddresses)),
    peerCount: established.length,
    peers: established.slice(0, mostListed).map((sa) => ({
      identity: printable(sa.peerId),
      address: sa.peerAddress,
      localAddress: sa.localAddress,
      wan: sa.localAddress && deviceWith(observed.network, sa.localAddress)?.name,
      mobike: watch.hasMobike(sa),
      natTraversal: sa.isNatted,
      virtualAddresses: sa.peerVirtualAddresses,
    })),
    connections: tunnel.children.map((child) => connectionStatus(child, watch)),
    ...watch.totals,
  };
}

function refusedStatus({ subject, name, remote }: RefusedTunnel, isStandby: boolean): IpsecTunnelStatus {
  const state = {
    state: isStandby ? "standby" : "down",
    fault: "refused",
    reason: faults.refused,
    dials: false,
  } as const;
  const lists = { virtualAddresses: [], peers: [], connections: [] };
  return { ...subject, name, remote, ...state, ...lists, peerCount: 0, receivedBytes: 0, sentBytes: 0 };
}

/** Undefined at a site with no tunnel. */
export function ipsecStatus(observed: ObservedIpsec): IpsecStatus | undefined {
  const { esp, runner, refused } = observed;
  const { isRunning, version, restarts } = runner.supervisor;
  const tunnels = [...runner.watches.values()].map((watch) => tunnelStatus(watch, observed));
  tunnels.push(...refused.map((one) => refusedStatus(one, observed.isStandby)));
  if (tunnels.length === 0) return undefined;
  const limits = esp === "userspace" ? userSpaceLimits : undefined;
  return { esp, limits, running: isRunning, version, restarts, tunnels };
}

function tunnelProblems(tunnel: IpsecTunnelStatus): Problem[] {
  const { state, fault, reason = "", connections } = tunnel;
  const down = connections.flatMap(({ name, up }) => (up ? [] : name));
  if (state === "degraded")
    return [problem("ipsec-down", tunnel, `Of its connections, ${down.join(", ")} is down: ${reason}.`)];
  if (state !== "down" || fault === "refused") return [];
  return [problem(fault === "not-loaded" ? "ipsec-failed" : "ipsec-down", tunnel, `The tunnel is down: ${reason}.`)];
}

function narrowingProblems(tunnel: IpsecTunnelStatus): Problem[] {
  return tunnel.connections.flatMap(({ name, localSubnets, remoteSubnets, narrowedSubnets: narrowed }) => {
    if (narrowed.length === 0) return [];
    const message =
      `The peer takes part or none of ${narrowed.join(", ")}, so the connection ${name} carries only ` +
      `${localSubnets.join(", ")} to ${remoteSubnets.join(", ")}, and the rest is dropped. Give both ends the same ` +
      "subnets. If the peer takes one pair for each SA, give each pair a connection.";
    return problem("ipsec-narrowed", tunnel, message);
  });
}

/** `failure` is why strongSwan does not run. */
export function ipsecProblems(status: IpsecStatus | undefined, failure: string | undefined): Problem[] {
  if (!status) return [];
  const stopped = `strongSwan is not running: ${failure ?? ""}. It is tried again, and its subnets stay closed.`;
  return [
    ...(failure === undefined ? [] : [problem("ipsec-failed", { object: "Ipsec" }, stopped)]),
    ...status.tunnels.flatMap(tunnelProblems),
    ...status.tunnels.flatMap(narrowingProblems),
  ];
}
