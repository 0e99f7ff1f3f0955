// Traces one new connection through the same rules that the kernel was given. Routes are looked up in the kernel
// itself.
import type { FilterRule } from "../../cnf/firewall/model.ts";
import { matches, type Packet } from "../../cnf/match/evaluate.ts";
import { protocolNumbers } from "../../cnf/match/match.ts";
import type { NumberedWan, Policy, PolicyRule, Verdict } from "../../cnf/model.ts";
import { hostTable, verdictMark, wanMark, wanTable } from "../../cnf/routing/numbers.ts";
import { stickySetName } from "../../cnf/routing/plan-marks.ts";
import { routedFamilies } from "../../cnf/routing/plan-tables.ts";
import type { WanHealth } from "../../cnf/routing/policy.ts";
import { contains, familyOf, mapAddress, type Address } from "../../native/net/address.ts";
import { packetMark, type Mark } from "../../native/net/claim.ts";
import { isTunnelDeviceName, type DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import { mainTable } from "../../native/net/routing.ts";
import { lookUpRoute, type RouteAnswer } from "../../native/netlink/route-lookup.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { setHolds } from "../../native/nftables/program.ts";
import type { Site } from "../site/site.ts";
import { exitTunnels } from "../site/topology.ts";
import type { Path } from "../slices/model.ts";
import { sliceMark } from "../slices/numbers.ts";
import {
  isInSlice,
  isLocalSource,
  isSharedTraffic,
  judgeArrival,
  seenAddress,
  isPeersOwn,
} from "../slices/topology/judge.ts";
import type { Share } from "../slices/topology/model.ts";
import type { Explanation } from "../status/types.ts";
import { sharesOf } from "../status/wans.ts";
import {
  describeMatch,
  findExport,
  findImport,
  whyIsolated,
  type ExplainedServices,
  type Match,
} from "./services/explain.ts";

/** The first packet of the connection to explain. */
export interface Question {
  source: Address;
  destination: Address;
  protocol: number;
  port: number;
  sourcePort: number;
  /** The device that it arrives on. By default that is inferred from the source address. */
  interface?: DeviceName;
}

export interface ExplainParts {
  site: Site;
  network: Network;
  health: WanHealth;
  socket: NetlinkSocket;
  services: ExplainedServices;
}

/** One packet's trace. Its methods follow the kernel's order: marks, policy, DNAT, routing, filter and SNAT. */
class PacketTrace {
  private readonly report: Omit<Explanation, "outcome"> = { wans: [], steps: [] };
  private readonly packet: Packet;
  private isTracked = true;

  constructor(
    private readonly parts: ExplainParts,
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
    };
    this.packet.from = question.interface ?? this.inputDeviceOf(source);
  }

  async follow(): Promise<Explanation> {
    const { packet } = this;
    const { roles, firewall } = this.parts.site;
    this.report.interface = packet.from;
    if (packet.from && isTunnelDeviceName(packet.from)) return this.fromTunnel();
    this.addStep(packet.from ? `It arrives on ${packet.from}.` : "It is this host's own, and rules do not steer that.");
    const named = this.serviceCalled();
    if (named) return this.toService(named);
    if (packet.from) {
      this.markOnArrival(packet.from);
      const isSteered =
        this.isTracked &&
        !roles.wans.includes(packet.from) &&
        !this.staysInSlice() &&
        this.route({ destination: packet.destination }).type !== "local";
      if (isSteered) await this.steer(packet.from);
      const forward =
        this.staysInSlice() || !this.isTracked
          ? undefined
          : firewall.destinationNat.find(
              ({ match, address }) =>
                matches(match, packet) && familyOf(address ?? packet.source) === familyOf(packet.source),
            );
      if (forward && forward.type !== "none") {
        this.translate(forward.address ?? packet.destination, forward.ports?.[0] ?? packet.destinationPort);
        this.addStep(
          `${forward.reason} sends it to ${forward.address ?? "this host"}${forward.ports ? `, port ${forward.ports[0]}` : ""}.`,
        );
        if (!forward.address) return this.deliver();
      }
    }
    const answer = this.route({
      source: packet.source,
      destination: packet.destination,
      from: packet.from,
      mark: packet.mark,
    });
    if (answer.type === "local") return this.deliver();
    return answer.type === "unicast" ? this.send(answer) : this.refuse(answer.type);
  }

  private addStep(step: string): void {
    this.report.steps.push(step);
  }

  private end(outcome: Explanation["outcome"], step: string): Explanation {
    this.addStep(step);
    return { outcome, ...this.report, wans: outcome === "wan" ? this.report.wans : [] };
  }

  private route(question: Partial<Parameters<typeof lookUpRoute>[2]> & { destination: Address }): RouteAnswer {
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
    const isInside = routed !== undefined && [...site.roles.lans, ...site.roles.attachments].includes(routed);
    const anyWan = site.multiWan.wans.find((wan) => health(wan).online)?.device;
    if (viaPath) return viaPath;
    return isKnown || isInside ? routed : (addressedWan ?? anyWan ?? routed);
  }

  private get slice(): Site["slices"][number] | undefined {
    const { slices, closedSlices } = this.parts.site;
    return [...slices, ...closedSlices].find(
      (slice) =>
        (slice.attachment && slice.attachment === this.packet.from) === true || isSharedTraffic(slice, this.packet),
    );
  }

  private staysInSlice(): boolean {
    return this.slice !== undefined && isInSlice(this.slice, this.packet.destination);
  }

  private markOnArrival(from: DeviceName): void {
    const { packet, slice } = this;
    const { claim, firewall, multiWan } = this.parts.site;
    this.isTracked = !firewall.untracked.some((match) => matches(match, packet));
    if (!this.isTracked) this.addStep("A NOTRACK rule matches, so no policy steers it and no NAT applies.");
    if (slice && familyOf(packet.source) === 4) packet.mark = sliceMark(claim, slice).value;
    for (const { match, mark, xor } of firewall.marks) {
      if (matches(match, packet))
        packet.mark = (xor ? (packet.mark & ~mark.mask) ^ mark.value : (packet.mark & ~mark.mask) | mark.value) >>> 0;
    }
    const wan = multiWan.wans.find(({ device, family }) => device === from && family === familyOf(packet.source));
    if (wan && this.isTracked) this.setMark(wanMark(claim, wan.number));
  }

  private setMark(mark: Mark): void {
    this.packet.connectionMark = mark.value;
    this.packet.mark = (this.packet.mark | packetMark(this.parts.site.claim, mark).value) >>> 0;
  }

  /** Applies the first policy rule that matches, or else the default policy, and marks the packet. */
  private async steer(from: DeviceName): Promise<void> {
    const { multiWan, roles, paths } = this.parts.site;
    const family = familyOf(this.packet.source);
    if (!routedFamilies(multiWan).includes(family)) return;
    const rule = multiWan.rules.find(({ match }) => matches(match, this.packet));
    const byDefault =
      [...roles.lans, ...roles.attachments, ...exitTunnels(paths)].includes(from) &&
      multiWan.wans.some((wan) => wan.family === family);
    const target = rule?.target ?? (byDefault ? multiWan.defaultPolicy : undefined);
    if (!target) {
      this.addStep("No rule matches, and only LANs and slices fall to the default policy.");
      return;
    }
    this.report.rule = rule?.name;
    this.report.policy = typeof target === "string" ? target : target.name;
    this.addStep(
      rule
        ? `The first rule that matches is ${rule.name} (${rule.place}), which uses ${this.report.policy}.`
        : "No rule matches, so the WANs' metrics decide.",
    );
    const verdict = typeof target === "string" ? target : await this.choose(target, rule);
    if (verdict) this.setMark(verdictMark(this.parts.site.claim, verdict));
  }

  /** Chooses among a policy's WANs and marks the packet. Returns the policy's last resort if no member is left. */
  private async choose(policy: Policy, rule: PolicyRule | undefined): Promise<Verdict | undefined> {
    const { site, health } = this.parts;
    const family = familyOf(this.packet.source);
    let shares = [...sharesOf(site.multiWan, policy, { family }, health)];
    for (const { wan, metric } of policy.members.filter(
      (member) => member.wan.family === family && !shares.some(([used]) => used === member.wan),
    )) {
      const { online, isHeld, faultBeyond } = health(wan);
      const unfit = health(wan).faultBy(policy.thresholds);
      const whyOut =
        faultBeyond ?? (isHeld ? "it keeps failing, and has not worked for long enough yet" : "it is offline");
      this.addStep(`${wan.name} is not used: ${online ? (unfit ?? `its metric is ${metric}`) : whyOut}.`);
    }
    const isPinned = (wan: NumberedWan): Promise<boolean> | false =>
      rule?.sticky !== undefined &&
      setHolds(site.claim.nftTable, stickySetName(rule.sticky.number, wan), this.packet.source);
    for (const [wan] of shares) {
      if (!(await isPinned(wan))) continue;
      shares = [[wan, 100]];
      this.addStep(`The rule is sticky, and this source was last sent to ${wan.name}.`);
    }
    const [first] = shares;
    if (!first) {
      this.addStep(`No member is left, so the last resort applies: ${policy.lastResort}.`);
      return policy.lastResort;
    }
    this.report.wans = shares.map(([{ name, device }, percent]) => ({ name, device, percent }));
    this.setMark(wanMark(site.claim, first[0].number));
    return undefined;
  }

  private refuse(type: "unreachable" | "blackhole"): Explanation {
    const { destination } = this.packet;
    const { slices, closedSlices } = this.parts.site;
    const closes = ({ closedRanges }: Site["slices"][number]): boolean =>
      closedRanges.some((range) => contains(range, destination));
    const own = this.slice;
    const slice = own && isInSlice(own, destination) ? own : [...slices, ...closedSlices].find(closes);
    if (!slice)
      return this.end(type, type === "blackhole" ? "Routing drops it silently." : "Routing refuses it as unreachable.");
    if (closedSlices.includes(slice))
      return this.end(
        type,
        `The destination is in ${contains(slice.subnet, destination) ? slice.subnet : (slice.closedRanges.find((range) => contains(range, destination)) ?? "")}, which stays closed: its slice does not run here, and no gateway is defined for it. The status says how to open it.`,
      );
    this.report.slice = slice.name;
    const senders = [slice.attachment ?? [], slice.topology?.shares.map(({ subnet }) => subnet) ?? []].flat();
    const why =
      own === slice || !this.packet.from || isTunnelDeviceName(this.packet.from)
        ? this.whyNoTunnel(slice)
        : `only ${senders.join(" and ") || "its attachment"} may send to it`;
    return this.end(type, `The destination is in slice ${slice.name}, and ${why}.`);
  }

  private whyNoTunnel({ name, topology }: Site["slices"][number]): string {
    const { destination } = this.packet;
    const gateways = this.parts.site.gateways.filter(({ slice }) => slice === name);
    const behind = topology?.routes.find(({ subnet }) => contains(subnet, destination))?.peer;
    const gateway =
      gateways.find(({ peer, remoteSubnet }) =>
        behind ? peer === behind : remoteSubnet && contains(remoteSubnet, destination),
      ) ??
      gateways.find(
        ({ key, allowed }) =>
          key === topology?.relay?.gatewayKey &&
          (allowed?.relayed.some((range) => contains(range, destination)) ?? true),
      );
    if (!gateway) return "no gateway is defined for that part of it";
    this.report.gateway = gateway.name;
    const { readiness } = gateway;
    const state = readiness.state === "ready" ? "down" : `${readiness.state}: ${readiness.reason.replace(/\.$/, "")}`;
    return `its gateway ${gateway.name} is ${state}`;
  }

  /** Returns the final explanation if the chain drops or rejects the packet, and undefined if it passes. */
  private filter(chain: "input" | "forward" | "output" | "sliceInput" | "sliceForward"): Explanation | undefined {
    const rule = this.parts.site.firewall[chain].find(({ match }) => matches(match, this.packet));
    if (!rule || rule.verdict === "accept") return undefined;
    return this.end(
      rule.verdict === "drop" ? "dropped" : "rejected",
      `The firewall ${rule.verdict}s it: ${rule.reason}.`,
    );
  }

  private translate(address: Address, port: number): void {
    const { destination, destinationPort } = this.packet;
    const sent = { destination, destinationPort };
    Object.assign(this.packet, { translated: true, sent, destination: address, destinationPort: port });
  }

  private get isFromCluster(): boolean {
    const { from } = this.packet;
    const { wans, lans, attachments } = this.parts.site.roles;
    return from !== undefined && ![...wans, ...lans, ...attachments].includes(from);
  }

  /** Returns the import that a pod calls, or the export of this site that a host in the slice does. */
  private serviceCalled(): Match | undefined {
    const { packet, parts } = this;
    if (this.isFromCluster) return findImport(parts.services, packet);
    const isSharing = ({ devices, subnet }: Share): boolean =>
      devices.some((name) => name === packet.from) && contains(subnet, packet.source);
    const inside = parts.site.slices.filter(
      ({ attachment, topology }) =>
        (packet.from && attachment === packet.from) === true || topology?.shares.some(isSharing),
    );
    return inside.map(({ name }) => findExport(parts.services, name, packet)).find(Boolean);
  }

  /** Returns the final explanation if isolation keeps the address on that device out of the slice. */
  private isolate(slice: string, device: DeviceName | undefined, address: Address): Explanation | undefined {
    const why = whyIsolated(this.parts.services, this.parts.site, slice, device, address);
    return why === undefined ? undefined : this.end("dropped", why);
  }

  private toService(match: Match): Explanation {
    const { packet, report } = this;
    const { claim, slices, paths } = this.parts.site;
    const [target] = match.forward.targets;
    const slice = slices.find(({ name }) => name === match.service.slice);
    report.slice = match.service.slice;
    if (!target || !slice) return this.end("dropped", describeMatch(match));
    this.translate(target.address, target.port);
    const onward = this.route({ destination: target.address, mark: sliceMark(claim, slice).value });
    packet.to = report.device = onward.type === "unicast" ? onward.device : undefined;
    const isFromTunnel = paths.some(({ device }) => device === packet.from);
    const isTunnelled = isFromTunnel || paths.some(({ device }) => device === packet.to);
    return (
      (isFromTunnel ? undefined : this.isolate(slice.name, packet.from, packet.source)) ??
      (isTunnelled ? this.filter("sliceForward") : undefined) ??
      this.end(packet.to ? "slice" : "unreachable", describeMatch(match))
    );
  }

  /** Ends the trace of a packet for this host, which a `reach` entry may send on into a slice. */
  private deliver(): Explanation {
    const { from, protocol, destinationPort } = this.packet;
    for (const { slice, reached } of this.isFromCluster ? this.parts.site.translations : []) {
      const entry = reached.find(
        (one) => protocolNumbers[one.protocol] === protocol && one.podPort === destinationPort,
      );
      if (!entry) continue;
      this.report.slice = slice.name;
      this.translate(entry.to.host, entry.to.port);
      this.packet.to = this.parts.site.paths.find((path) => path.slice === slice)?.device;
      return (
        this.isolate(slice.name, from, this.packet.source) ??
        this.filter("sliceForward") ??
        this.end(
          "slice",
          `It is for the Service ${entry.service}, so slice ${slice.name} carries it to ${entry.to.host}:${entry.to.port}.`,
        )
      );
    }
    return (from && this.filter("input")) ?? this.end("local", "It is for this host.");
  }

  private async fromTunnel(): Promise<Explanation> {
    const { packet } = this;
    const { paths, translations, claim } = this.parts.site;
    const path = paths.find(({ device }) => device === packet.from);
    if (!path) return this.end("dropped", "It comes from a tunnel that no gateway uses.");
    this.report.slice = path.slice.name;
    const exposure = translations
      .flatMap(({ slice, exposed }) => (slice === path.slice ? exposed : []))
      .find(
        ({ address, protocol, port }) =>
          address === packet.destination &&
          protocolNumbers[protocol] === packet.protocol &&
          port === packet.destinationPort,
      );
    const [endpoint, ...others] = exposure?.endpoints ?? [];
    const { way, why } = judgeArrival(path, { ...packet, port: packet.destinationPort }, endpoint !== undefined);
    if (way === "refused") return this.end("dropped", why);
    if (why) this.addStep(why);
    packet.mark = sliceMark(claim, path.slice).value;
    if (way === "transit") return this.relay(path);
    if (way === "exit") return this.toInternet(path);
    const named = endpoint ? undefined : findExport(this.parts.services, path.slice.name, packet);
    if (named) return this.toService(named);
    if (!endpoint) return this.intoSite(path);

    this.translate(endpoint.address, endpoint.port);
    const onward = this.route({ destination: endpoint.address });
    const choice = others.length > 0 ? `, or to another of the Service's ${others.length + 1} endpoints` : "";
    packet.to = onward.type === "unicast" ? onward.device : undefined;
    return (
      this.filter("sliceForward") ??
      this.end(
        "slice",
        `Slice ${path.slice.name} exposes that port, so it goes on to ${endpoint.address}:${endpoint.port}${choice}.`,
      )
    );
  }

  /** From a tunnel to the attachment, a shared LAN or this host. */
  private intoSite({ slice }: Path): Explanation {
    const { packet } = this;
    const share = slice.topology?.shares.find(({ as }) => contains(as, packet.destination));
    if (share && share.as !== share.subnet) {
      this.translate(mapAddress(packet.destination, share.as, share.subnet), packet.destinationPort);
      this.addStep(`${share.subnet} is shared as ${share.as}, so it is for ${packet.destination}.`);
    }
    if (!share && !slice.attachment)
      return this.end("dropped", `Slice ${slice.name} has no attachment here, and no shared LAN has that address.`);
    const onward = this.route({ destination: packet.destination });
    const isOwn = onward.type === "local";
    if (isOwn && packet.protocol !== protocolNumbers.icmp && !slice.topology?.permits)
      return this.end("dropped", "From a tunnel, this host answers only ICMP.");
    const lan = share?.devices.find((name) => onward.type === "unicast" && name === onward.device);
    if (share && !isOwn && !lan)
      return this.end("unreachable", `No route leads there by ${share.devices.join(" or ")}.`);
    packet.to = this.report.device = isOwn ? undefined : (lan ?? slice.attachment);
    return (
      this.isolate(slice.name, packet.to, packet.destination) ??
      this.filter(isOwn ? "sliceInput" : "sliceForward") ??
      this.end(isOwn ? "local" : "slice", `It comes through slice ${slice.name}, to ${packet.to ?? "this host"}.`)
    );
  }

  /** From one peer to another. */
  private relay({ slice }: Path): Explanation {
    const { packet, report } = this;
    const { paths, gateways } = this.parts.site;
    const onward = this.route({ destination: packet.destination, mark: packet.mark });
    const path = paths.find(({ device }) => onward.type === "unicast" && device === onward.device);
    if (!path) return this.refuse("unreachable");
    if (!isPeersOwn(path, packet.destination))
      return this.end("dropped", "Only this site's own relay leads there, and no packet passes two relays.");
    packet.to = report.device = path.device;
    report.gateway = gateways.find(({ key }) => key === path.gatewayKey)?.name;
    return (
      this.filter("sliceForward") ??
      this.end("slice", `Slice ${slice.name} carries it on, as transit, through gateway ${report.gateway ?? ""}.`)
    );
  }

  /** From a peer through this site's exit. */
  private async toInternet({ device: from, slice }: Path): Promise<Explanation> {
    const { packet, report } = this;
    const { multiWan, roles } = this.parts.site;
    this.addStep(`It comes through slice ${slice.name}, whose exit this site is.`);
    if (this.route({ destination: packet.destination }).type === "local")
      return this.filter("sliceInput") ?? this.end("local", "It is for this host.");
    await this.steer(from);
    const onward = this.route({ source: packet.source, destination: packet.destination, from, mark: packet.mark });
    if (onward.type !== "unicast") return this.refuse(onward.type === "blackhole" ? "blackhole" : "unreachable");
    const device = (packet.to = report.device = onward.device);
    const isListed = slice.topology?.exit?.refused.some((range) => contains(range, packet.destination)) === true;
    const isOutside = [...roles.wans, ...roles.implicitUplinks].some((name) => name === device);
    if (!isOutside && (!isListed || [...roles.attachments, ...roles.retired].some((name) => name === device)))
      return this.end("dropped", `Its route leads to ${device ?? "no WAN"}, where an exit sends nothing.`);
    const wan = multiWan.wans.find((one) => one.device === device && one.family === 4);
    if (wan && !report.wans.some((one) => one.device === device))
      report.wans = [{ name: wan.name, device: wan.device, percent: 100 }];
    return (
      this.filter("sliceForward") ??
      this.end(wan ? "wan" : "routed", `It is masqueraded, and leaves by ${device ?? ""}.`)
    );
  }

  /** From this site into a tunnel. */
  private intoTunnel(path: Path): Explanation {
    const { packet, report } = this;
    const { slice, allowed } = path;
    const gateway = this.parts.site.gateways.find(({ key }) => key === path.gatewayKey);
    report.slice = slice.name;
    report.gateway = gateway?.name;
    const isToExit = !isInSlice(slice, packet.destination);
    const mapped = seenAddress(slice, packet.source);
    const seen = isToExit && !isLocalSource(path, mapped) ? (slice.topology?.source ?? mapped) : mapped;
    if (!isLocalSource(path, seen))
      return this.end("dropped", `Only ${allowed.local.join(" and ")} may send into slice ${slice.name}.`);
    if (seen !== packet.source) this.addStep(`Peers see its source as ${seen}.`);
    if (!isPeersOwn(path, packet.destination))
      this.addStep(
        `It goes through ${gateway?.peer ?? "the peer"}, ${isToExit ? "as its exit to the Internet" : "the relay"}.`,
      );
    if (path.ceilingKbps !== slice.qos.ceilingKbps)
      this.addStep(
        `peerCeilingKbps lets this site send at most ${path.ceilingKbps} kbit/s to ${gateway?.peer ?? "the peer"}.`,
      );
    return (
      (packet.from === slice.attachment ? this.isolate(slice.name, packet.from, packet.source) : undefined) ??
      this.filter(packet.from ? "sliceForward" : "output") ??
      this.end(
        "slice",
        `Slice ${slice.name} carries it, encrypted, through gateway ${gateway?.name ?? ""} on path ${path.id}.`,
      )
    );
  }

  /**
   * Removes from the report the WANs that the firewall refuses, as it may treat a policy's WANs differently. If it
   * refuses them all, they stay, and the caller reports the first one's refusal.
   */
  private leaveOutRefusedWans(): void {
    const { report, packet } = this;
    const ruleFor = ({ device }: { device: string }): FilterRule | undefined =>
      this.parts.site.firewall.forward.find(({ match }) => matches(match, { ...packet, to: device as DeviceName }));
    const open = report.wans.filter((wan) => (ruleFor(wan)?.verdict ?? "accept") === "accept");
    if (!open[0]) return;
    for (const wan of report.wans.filter((one) => !open.includes(one))) {
      this.addStep(`The ${wan.percent} % that draw ${wan.name} are refused: ${ruleFor(wan)?.reason ?? ""}.`);
    }
    report.wans = open;
    packet.to = open[0].device as DeviceName;
    report.device = packet.to;
  }

  /** Ends the trace of a packet that is routed out of a device: a tunnel, a WAN or any other. */
  private send({ device, via, table }: Extract<RouteAnswer, { type: "unicast" }>): Explanation {
    const { packet, report } = this;
    const { paths, roles, multiWan, firewall, claim } = this.parts.site;
    packet.to = device;
    report.device = device;
    const path = paths.find((candidate) => candidate.device === device);
    if (path) return this.intoTunnel(path);
    const isAttachment = (name: DeviceName | undefined): boolean =>
      name !== undefined && roles.attachments.includes(name);
    const isCrossing =
      isAttachment(device) || (isAttachment(packet.from) && device !== undefined && roles.lans.includes(device));
    if (packet.from && packet.from !== device && isCrossing)
      return this.end("dropped", "A slice's network is kept apart from all others.");

    const wan = multiWan.wans.find((one) => one.device === device && one.family === familyOf(packet.source));
    const byPolicy = report.wans.length > 0 && wan !== undefined && table === wanTable(claim, wan.number);
    if (byPolicy) this.leaveOutRefusedWans();
    const refusal = this.staysInSlice() ? undefined : this.filter(packet.from ? "forward" : "output");
    if (refusal) return refusal;
    if (!byPolicy) {
      this.addStep(
        table === hostTable(claim)
          ? "The main table's way there is out, so it fails over."
          : `A route in ${table === mainTable ? "the main table" : `table ${table ?? 0}`} decides${report.wans.length > 0 ? ", as it outranks the policy" : ""}.`,
      );
      report.wans = wan ? [{ name: wan.name, device: wan.device, percent: 100 }] : [];
    }
    const translation = this.isTracked
      ? firewall.sourceNat.find(
          ({ match, address }) =>
            matches(match, packet) && familyOf(address ?? packet.source) === familyOf(packet.source),
        )
      : undefined;
    const isTranslated = translation !== undefined && translation.type !== "none";
    if (isTranslated)
      this.addStep(
        translation.address
          ? `${translation.reason} gives it the source ${translation.address}.`
          : "It is masqueraded.",
      );
    else if (translation && packet.from) this.addStep(`It keeps its source: ${translation.reason}.`);
    const closed =
      packet.from && !isTranslated && !packet.translated
        ? firewall.others.find(({ match }) => matches(match, packet))
        : undefined;
    if (closed?.verdict === "drop")
      return this.end("dropped", `Unless another program translates it, it is dropped: ${closed.reason}.`);
    const ways = report.wans.map(({ name, percent }) =>
      percent < 100 ? `${name} (${percent} % of connections)` : name,
    );
    const exit = ways.join(" or ") || (device ?? "another device");
    const nextHop = via && report.wans.every(({ percent }) => percent === 100) ? `, via ${via}` : "";
    return this.end(wan ? "wan" : "routed", `It leaves by ${exit}${nextHop}.`);
  }
}

/** Says where a new connection would go and why, step by step. It sends no packet and changes nothing. */
export function explain(parts: ExplainParts, question: Question): Promise<Explanation> {
  return new PacketTrace(parts, question).follow();
}
