import { distinct } from "../../native/collections/diff.ts";
import { parseDeviceName } from "../../native/net/device-name.ts";
import type { Pairing } from "../slices/model.ts";
import type { GatewayStatus } from "../status/types.ts";
import { kernelOf, siteOf, type DoctorContext } from "./context.ts";
import { findingsOf, Skip, type Finding } from "./finding.ts";
import { probeServer, type ProbeResult } from "./server-probe.ts";
import { layoutOf } from "./layout.ts";
import { bindingTo } from "./probing.ts";

/**
 * Probes one port at each of the server's addresses, by each uplink, and returns the best result. Undefined if no route
 * leads there.
 */
async function probePort(context: DoctorContext, pairing: Pairing, port: number): Promise<ProbeResult | undefined> {
  const kernel = kernelOf(context, "CAP_NET_ADMIN", "CAP_NET_RAW");
  const { wans = [], implicitUplink = "" } = layoutOf(context) ?? {};
  const devices = distinct([...wans.map(({ device }) => device), parseDeviceName(implicitUplink) ?? []].flat());
  const probes = pairing.addresses.flatMap((address) =>
    devices.flatMap((device) => {
      const binding = bindingTo(address, device, kernel, context.claim);
      return binding ? probeServer(binding, address, port, pairing) : [];
    }),
  );
  const outcomes = await Promise.all(probes);
  return (["answered", "refused", "unrefused", "silent"] as const).find((outcome) => outcomes.includes(outcome));
}

/** The message and the remedy for a probe's result. */
function adviceOn(
  outcome: ProbeResult,
  { hosts, protocol }: Pairing,
  ports: readonly number[],
  peer: string,
): [string, string] {
  const place = `${hosts.join(", ")} on ${protocol} port ${ports.join(", ")}`;
  switch (outcome) {
    case "answered":
      return [
        `The server answers at ${place}.`,
        `Run doctor at ${peer} too, and look at both ends' certificates, clocks, MTU and firewall.`,
      ];
    case "refused":
      return [
        `Nothing listens at ${place}.`,
        `Start the gateway at ${peer}, and check what forwards those ports to it.`,
      ];
    case "unrefused":
      return [
        `Nothing refuses ${place}. WireGuard answers no probe, so that is all that can be seen from here.`,
        `Open those ports in the firewall and NAT before ${peer}, and check that doctor there shows the same id of the keys.`,
      ];
    case "silent":
      return [
        `Nothing answers at ${place}.`,
        `Open those ports in the firewall and NAT before ${peer}, and check that both ends' Secrets were made together.`,
      ];
  }
}

/** Probes the ports, and returns the worst result with the ports that gave it. */
async function probePorts(
  context: DoctorContext,
  pairing: Pairing,
  ports: number[],
): Promise<[ProbeResult, number[]] | undefined> {
  const outcomes = await Promise.all(ports.map((port) => probePort(context, pairing, port)));
  const worst = (["silent", "refused", "unrefused", "answered"] as const).find((outcome) => outcomes.includes(outcome));
  return worst && [worst, ports.filter((_, index) => outcomes[index] === worst)];
}

/**
 * A server sees a client's first packet fail the tls-auth check. The client sees only silence, as behind a firewall, so
 * there the user must compare the keys' ids.
 */
function otherKeys({ name, role, slice, paths, keysId, peer = "the peer" }: GatewayStatus): Finding | undefined {
  if (role !== "Server" || !paths.some(({ reason }) => reason?.includes("HMAC authentication failed")))
    return undefined;
  return findingsOf("peer", name).error(
    `No path is up: a client dials with other keys than this site's, whose id is ${keysId ?? "unknown"}. ` +
      `If doctor at ${peer} shows another id, the two Secrets come from different runs of pair.`,
    `Give both sites their ${slice}.secrets.yaml from the same --out folder. On a hub, wait for both to have the new Secrets.`,
  );
}

async function fromDaemon(context: DoctorContext, gateway: GatewayStatus): Promise<Finding[]> {
  const { name, state, reason = "", role, paths, keysId, peer = "the peer" } = gateway;
  const { ok, skipped, warning, error } = findingsOf("peer", name);
  if (state === "disabled") return [];
  if (state === "standby") return [skipped("The site's other gateway runs it. Run doctor there too.")];
  if (paths.length === 0) return [skipped(`It is ${state}; see its problem below.`)];
  const down = paths.filter((path) => path.state === "down");
  const [first] = down;
  if (!first) return [ok(`${peer} answers on ${paths.map(({ id, wan = "?" }) => `path ${id} (${wan})`).join(", ")}.`)];

  const mismatch = down.length === paths.length ? otherKeys(gateway) : undefined;
  if (mismatch) return [mismatch];

  const fault = state === "down" ? error : warning;
  const keys = state === "down" && keysId ? ` The keys' id is ${keysId}, and must be the same at ${peer}.` : "";
  const message = `${state === "down" ? "No path is up" : `Path ${down.map(({ id }) => id).join(", ")} is down`}: ${reason}.${keys}`;
  const ports = down.map(({ port }) => port);
  const here = role === "Server" ? "this site" : peer;
  const usual = `Run doctor at ${peer} too, and check that ${first.protocol} port ${ports.join(", ")} reaches ${here} through its firewall and NAT.`;
  const readiness = context.site?.gateways.find((one) => one.name === name)?.readiness;
  if (role === "Server" || readiness?.state !== "ready") return [fault(message, usual)];
  const answer = await probePorts(context, readiness.pairing, ports).catch((cause: unknown) => {
    if (cause instanceof Skip) return undefined;
    throw cause;
  });
  const [more, remedy] = answer ? adviceOn(answer[0], readiness.pairing, answer[1], peer) : ["", usual];
  return [fault(`${message} ${more}`.trim(), remedy)];
}

async function byProbing(context: DoctorContext, name: string, pairing: Pairing, peer: string): Promise<Finding> {
  const { ok, skipped, error } = findingsOf("peer", name);
  if (pairing.role === "Server")
    return skipped(`${peer} dials this site, and only a running daemon can tell if it does.`);
  // Only the daemon resolves a server's name, as it also refuses the addresses that must not be dialled.
  if (pairing.addresses.length === 0) return skipped(`No daemon has resolved ${pairing.hosts.join(", ")} yet.`);
  const answer = await probePorts(context, pairing, pairing.ports);
  if (!answer) return skipped("No route leads to its server before the daemon has made the WANs' routes.");
  const [message, remedy] = adviceOn(answer[0], pairing, answer[1], peer);
  if (answer[0] === "unrefused") return skipped(message);
  return answer[0] === "answered" ? ok(message) : error(message, remedy);
}

/** Checks each gateway's peer: from the daemon's status or, without a daemon, by probing the servers. */
export async function checkPeers(context: DoctorContext): Promise<Finding[]> {
  if (context.status)
    return (await Promise.all(context.status.gateways.map((gateway) => fromDaemon(context, gateway)))).flat();
  return Promise.all(
    siteOf(context).gateways.flatMap(({ name, readiness, peer = "the peer" }) =>
      readiness.state === "ready" ? byProbing(context, name, readiness.pairing, peer) : [],
    ),
  );
}
