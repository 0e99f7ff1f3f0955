import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import { revocationAnnotation } from "../credentials/revocation.ts";
import type { GatewayStatus, PathStatus } from "./types.ts";

function subjectOf({ name, namespace }: GatewayStatus): Subject {
  return { object: `WorkerSliceGateway/${name}`, namespace };
}

function downRemedy({ role, peer = "the peer", paths }: GatewayStatus): string {
  const ports = `${paths[0]?.protocol ?? "udp"} port ${paths.map(({ port }) => port).join(", ")}`;
  const server = role === "Server" ? "this site" : peer;
  return (
    `Check that the gateway at ${peer} runs, that ${ports} reaches ${server} through its firewall and NAT, ` +
    "and that both ends' Secrets were made together."
  );
}

function downProblems(gateway: GatewayStatus): Problem[] {
  const { state, reason = "", via } = gateway;
  const relayed = via ? ` Its traffic goes through ${via}.` : "";
  if (state !== "down") return [];
  return [problem("gateway-down", subjectOf(gateway), `No path is up: ${reason}.${relayed} ${downRemedy(gateway)}`)];
}

/** Probes cannot tell which end's line is at fault, so both are named. */
function poorProblems(gateway: GatewayStatus): Problem[] {
  const { peer = "the peer", paths, avoided = [] } = gateway;
  const poor = (
    what: string,
    { wan, address, reason = "" }: Pick<PathStatus, "wan" | "address" | "reason">,
  ): Problem => {
    const own = wan ? `WAN ${wan}` : "this site's uplink";
    const far = address ? ` at ${address}` : "";
    const message =
      `${what} by ${own} is poor: ${reason}. ` +
      `Check the line, modem and MTU of ${own}, and then of ${peer}'s WAN${far}.`;
    return problem("path-poor", subjectOf(gateway), message);
  };
  return [
    ...paths.filter(({ standing }) => standing === "poor").map((path) => poor(`Path ${path.id}`, path)),
    ...avoided.map((way) => poor(`The way to ${peer}`, way)),
  ];
}

function duplicateProblems(gateway: GatewayStatus): Problem[] {
  const { duplicate, peer = "the peer" } = gateway;
  if (!duplicate) return [];
  const finding =
    duplicate === "peer"
      ? `Two daemons run as ${peer}, with the same Secret, and take the tunnels from each other.`
      : `Another daemon runs with this gateway's Secret, and ${peer} hears both in turn.`;
  const remedy =
    "If one is a copy, stop it and pair it under a name of its own. If the Secret was stolen, replace the keys with " +
    `pair --renew SITE --revoke, or on a hub replace the Secrets and annotate them with ${revocationAnnotation}=TIME.`;
  return [problem("identity-duplicate", subjectOf(gateway), `${finding} ${remedy}`)];
}

/** The problems of gateways that are down, have a poor path, or share their Secret with another daemon. */
export function gatewayProblems(gateways: readonly GatewayStatus[]): Problem[] {
  return [downProblems, poorProblems, duplicateProblems].flatMap((problemsOf) => gateways.flatMap(problemsOf));
}
