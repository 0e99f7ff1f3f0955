import { matches, type Packet } from "../../../cnf/match/evaluate.ts";
import { protocolNumbers } from "../../../cnf/match/match.ts";
import type { WanHealth } from "../../../cnf/routing/policy.ts";
import { contains, familyOf, type Address } from "../../../native/net/address.ts";
import { packetMark, type Mark } from "../../../native/net/claim.ts";
import { type DeviceName } from "../../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../../native/net/network.ts";
import { lookUpRoute, type RouteAnswer } from "../../../native/netlink/route-lookup.ts";
import type { NetlinkSocket } from "../../../native/netlink/socket.ts";
import type { Tunnels } from "../../engines/tunnels.ts";
import type { GatewayState } from "../../paths/state.ts";
import type { Site } from "../../site/site.ts";
import type { Path } from "../../slices/model.ts";
import { isInSlice, isSharedTraffic } from "../../slices/topology/judge.ts";
import type { Explanation, LineStatus } from "../../status/types.ts";
import { whyIsolated, type ExplainedServices } from "../services/explain.ts";

/** The first packet of the connection to explain. */
export interface Question {
  source: Address;
  destination: Address;
  protocol: number;
  port: number;
  sourcePort: number;
  dscp: number;
  /** The device that it arrives on. By default that is inferred from the source address. */
  interface?: DeviceName;
}

export interface ExplainParts {
  isStandby?: boolean;
  site: Site;
  network: Network;
  health: WanHealth;
  socket: NetlinkSocket;
  services: ExplainedServices;
  lines: readonly LineStatus[];
  tunnels: Pick<Tunnels, "report" | "engineStatus">;
  gatewayState(gatewayKey: string): GatewayState | undefined;
}

/** One packet on its way, and what has been said of it so far. */
export class Trace {
  readonly report: Omit<Explanation, "outcome"> = { wans: [], steps: [] };
  readonly packet: Packet;
  readonly dscp: number;
  isTracked = true;

  constructor(
    readonly parts: ExplainParts,
    question: Question,
  ) {
    const { source, destination, port: destinationPort, sourcePort } = question;
    const protocol =
      question.protocol === protocolNumbers.icmp && familyOf(source) === 6 ? protocolNumbers.icmpv6 : question.protocol;
    this.packet = {
      source,
      destination,
      protocol,
      sourcePort,
      destinationPort,
      mark: 0,
      connectionMark: 0,
      translated: false,
      isToHost: this.route({ destination }).type === "local",
    };
    this.dscp = question.dscp;
    this.packet.from = question.interface ?? this.inputDeviceOf(source);
  }

  addStep(step: string): void {
    this.report.steps.push(step);
  }

  end(outcome: Explanation["outcome"], step: string): Explanation {
    this.addStep(step);
    return { outcome, ...this.report, wans: outcome === "wan" ? this.report.wans : [] };
  }

  route(question: Partial<Parameters<typeof lookUpRoute>[2]> & { destination: Address }): RouteAnswer {
    return lookUpRoute(this.parts.socket, this.parts.network, { mark: 0, ...question });
  }

  /** Infers the device that a packet from `source` arrives on. Undefined for an address of this host. */
  private inputDeviceOf(source: Address): DeviceName | undefined {
    const { site, network, health } = this.parts;
    const back = this.route({ destination: source });
    if (back.type === "local") return undefined;
    const pathWith = (list: "peer" | "relayed"): Path | undefined =>
      site.paths.find(({ allowed }) => allowed[list].some((range) => contains(range, source)));
    const viaPath = (pathWith("peer") ?? pathWith("relayed"))?.device;
    const routed = back.type === "unicast" ? back.device : undefined;
    // A packet from outside to a WAN's address arrives on that WAN, whatever the route back says.
    const addressedWan = site.roles.wans.find((name) =>
      prefixesOf(network.devices.get(name)).some((prefix) => prefix.startsWith(`${this.packet.destination}/`)),
    );
    const isKnown =
      routed !== undefined && prefixesOf(network.devices.get(routed)).some((prefix) => contains(prefix, source));
    const isInside =
      routed !== undefined && [...site.roles.lans, ...site.roles.attachments, ...site.ipsec.devices].includes(routed);
    const anyWan = site.multiWan.wans.find((wan) => health(wan).online)?.device;
    if (viaPath) return viaPath;
    return isKnown || isInside ? routed : (addressedWan ?? anyWan ?? routed);
  }

  get slice(): Site["slices"][number] | undefined {
    const { slices, closedSlices } = this.parts.site;
    return [...slices, ...closedSlices].find(
      (slice) =>
        (slice.attachment && slice.attachment === this.packet.from) === true || isSharedTraffic(slice, this.packet),
    );
  }

  staysInSlice(): boolean {
    return this.slice !== undefined && isInSlice(this.slice, this.packet.destination);
  }

  setMark(mark: Mark): void {
    this.packet.connectionMark = mark.value;
    this.packet.mark = (this.packet.mark | packetMark(this.parts.site.claim, mark).value) >>> 0;
  }

  /** Returns the final explanation if the chain drops or rejects the packet, and undefined if it passes. */
  filter(chain: "input" | "forward" | "output" | "sliceInput" | "sliceForward"): Explanation | undefined {
    const rule = this.parts.site.firewall[chain].find(({ match }) => matches(match, this.packet));
    if (!rule || rule.verdict === "accept") return undefined;
    return this.end(
      rule.verdict === "drop" ? "dropped" : "rejected",
      `The firewall ${rule.verdict}s it: ${rule.reason}.`,
    );
  }

  translate(address: Address, port: number): void {
    const { destination, destinationPort } = this.packet;
    const sent = { destination, destinationPort };
    Object.assign(this.packet, { translated: true, sent, destination: address, destinationPort: port });
  }

  get isFromCluster(): boolean {
    const { from } = this.packet;
    const { wans, lans, attachments } = this.parts.site.roles;
    return from !== undefined && ![...wans, ...lans, ...attachments].includes(from);
  }

  /** Returns the final explanation if isolation keeps the address on that device out of the slice. */
  isolate(slice: string, device: DeviceName | undefined, address: Address): Explanation | undefined {
    const why = whyIsolated(this.parts.services, this.parts.site, slice, device, address);
    return why === undefined ? undefined : this.end("dropped", why);
  }
}
