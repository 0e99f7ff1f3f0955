// A rule that cannot be honoured never leaves more open than it asked: an acceptance is left out, a refusal widened.
import type * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import { familyOf, type Family } from "../../native/net/address.ts";
import { followingMoves, type Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { salvage } from "../../native/parsing/decode.ts";
import { nearMiss } from "../../native/parsing/near-miss.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { UserFirewall } from "../firewall/model.ts";
import { narrow, protocolNumbers, type Match } from "../match/match.ts";
import type { DerivedResources } from "./derived.ts";
import type { DeviceFinder } from "./devices.ts";
import { splitByPorts, tcpAndUdp } from "./packet-fields.ts";
import { specOf, specsOf, type SdewanReader, type Spec } from "./reader.ts";
import * as schemas from "./schemas.ts";
import { toVerdict, type Zone, type Zones } from "./zones.ts";

const ruleSpecs = specsOf(["FirewallRule", "NetworkFirewallRule"], schemas.firewallRule);
const forwardingSpecs = specsOf(["FirewallForwarding"], schemas.forwarding);

type End = "src" | "dest";
/** `writtenEnds` are those that a salvaged rule has, whether or not they could be read. */
type RuleFields = z.infer<typeof schemas.firewallRule> & { writtenEnds?: End[] };

export interface FirewallContext {
  reader: SdewanReader;
  finder: DeviceFinder;
  derived: DerivedResources;
  zones: Zones;
  claim: Claim;
  /** The WANs, LANs and attachments. They stand in for a zone that is not known. */
  managed: readonly DeviceName[];
  /** The devices that lead out of the site: the WANs, former ones, and a plain host's uplink. */
  outside: readonly DeviceName[];
}

function refuses({ target }: RuleFields): boolean {
  return target === "DROP" || target === "REJECT";
}

function rescueRule(bad: Resource, former: RuleFields | undefined): RuleFields | undefined {
  const spec = specOf(bad);
  const fields = salvage(schemas.firewallRule, spec, bad.origin);
  if (!fields || !refuses(fields) || (former && refuses(former))) return former;
  const known = [...Object.keys(schemas.firewallRule.shape), "source", "destination"];
  const meant = Object.entries(isMapping(spec) ? spec : {})
    .filter(([, value]) => (Array.isArray(value) ? value.length > 0 : value))
    .map(([key]) => nearMiss(key, known) ?? key);
  const wrote = (pattern: RegExp): boolean => meant.some((key) => pattern.test(key));
  // A protocol that cannot be read may have been any.
  const implied = wrote(/^pr/i) ? [] : wrote(/^icmp/i) ? [protocolNumbers.icmp] : undefined;
  // The ends choose the chain, so without one the rule would refuse other traffic, and not more.
  const ends = { src: /^(src|scr|source|from)(_?zone)?$/i, dest: /^(dest|destination|to)(_?zone)?$/i };
  const writtenEnds = (["src", "dest"] as const).filter((key) => wrote(ends[key]));
  return { ...fields, proto: fields.proto ?? implied, writtenEnds };
}

/** As in OpenWrt, accepting all but an IPv4 subnet does not accept all of IPv6. A refusal keeps the wider reading. */
function familyFor(fields: RuleFields): Family | undefined {
  const [first, other] = distinct([...fields.src_ip, ...fields.dest_ip].map(({ address }) => familyOf(address)));
  return fields.family ?? (refuses(fields) || other ? undefined : first);
}

function packetMatches(fields: RuleFields, claim: Claim): Match[] {
  const { src_ip, dest_ip, src_port, dest_port, src_mac, mark, icmp_type: kinds } = fields;
  const { icmp, icmpv6 } = protocolNumbers;
  const protocols = fields.proto ?? (kinds.length > 0 ? [icmp] : tcpAndUdp);
  const match: Match = {
    family: familyFor(fields),
    protocols,
    sources: [src_ip],
    destinations: [dest_ip],
    sourcePorts: src_port,
    destinationPorts: dest_port,
    sourceMac: src_mac,
    mark: mark && followingMoves(claim, mark),
  };
  const usesPorts = (src_port ?? dest_port) !== undefined;
  if (kinds.length === 0 || kinds.some((list) => list.length === 0)) return splitByPorts(match, usesPorts);
  const others = protocols.filter((protocol) => protocol !== icmp && protocol !== icmpv6);
  const isOnlyIpv6 = protocols.includes(icmpv6) && !protocols.includes(icmp);
  const wanted = kinds.flat().filter((kind) => kind.family === 6 || !isOnlyIpv6);
  const typed = { ...match, protocols: [], sourcePorts: undefined, destinationPorts: undefined, icmp: wanted };
  return [
    ...(others.length < protocols.length || protocols.length === 0 ? [typed] : []),
    ...(others.length > 0 ? splitByPorts({ ...match, protocols: others }, usesPorts) : []),
  ];
}

function findEnd(spec: Spec<RuleFields>, key: End, { zones, finder, managed }: FirewallContext): Zone | undefined {
  const name = spec.fields[key];
  const unknown = {
    source: { from: managed, orFromTunnel: true },
    destination: { to: managed, orToTunnel: true },
    exact: false,
  };
  if (name === undefined) return spec.fields.writtenEnds?.includes(key) ? unknown : undefined;
  if (spec.resource.kind === "FirewallRule") return zones.find(name, spec, key) ?? unknown;
  const device = finder.find(name, spec, [key]);
  return device ? { source: { from: [device] }, destination: { to: [device] }, exact: true } : unknown;
}

function addMark(
  spec: Spec<RuleFields>,
  matches: Match[],
  firewall: UserFirewall,
  { reader, claim }: FirewallContext,
): void {
  const { set_mark: set, set_xmark: xor } = spec.fields;
  const mark = xor ?? set;
  const ours = claim.wanMarkMask | claim.sliceMarkMask;
  if (!mark) return reader.report("value-invalid", spec, ["set_mark"], "MARK needs set_mark or set_xmark.");
  if (mark.value & ours) {
    return reader.report(
      "field-unsupported",
      spec,
      [xor ? "set_xmark" : "set_mark"],
      `the bits 0x${(ours >>> 0).toString(16)} are the gateway's own. Use others.`,
    );
  }
  firewall.marks.push(
    ...matches.map((match) => ({
      match,
      mark: { value: mark.value, mask: (mark.mask & ~ours) >>> 0 },
      xor: xor !== undefined,
    })),
  );
}

function addRule(spec: Spec<RuleFields>, firewall: UserFirewall, context: FirewallContext): void {
  const { reader } = context;
  const { origin } = spec;
  const { target, extra, set_mark, set_xmark } = spec.fields;
  if ((set_mark ?? set_xmark) && target !== "MARK") {
    const message = `it has no effect with the target ${target}. Set the target to MARK, or remove it.`;
    reader.report("option-unsupported", spec, [set_mark ? "set_mark" : "set_xmark"], message);
  }
  const source = findEnd(spec, "src", context);
  const destination = findEnd(spec, "dest", context);
  const outcome = refuses(spec.fields) ? "The rule applies without them." : "The rule is not used.";
  if (extra)
    reader.report("field-unsupported", spec, ["extra"], `raw iptables arguments are not supported. ${outcome}`);
  if (!refuses(spec.fields) && (extra || source?.exact === false || destination?.exact === false)) return;

  const matches = packetMatches(spec.fields, context.claim)
    .flatMap((match) => narrow(match, source?.source ?? {}) ?? [])
    .flatMap((match) => narrow(match, destination?.destination ?? {}) ?? []);
  if (target === "MARK" || target === "NOTRACK") {
    // Both act on arrival, before the way out is known.
    if (!source || destination?.destination.to)
      return reader.report(
        "field-unsupported",
        spec,
        ["target"],
        `${target} needs a src and no dest. The rule is not used.`,
      );
    if (target === "NOTRACK") firewall.untracked.push(...matches);
    else addMark(spec, matches, firewall, context);
    return;
  }
  const chain = source ? (destination ? firewall.forward : firewall.input) : firewall.output;
  chain.push(...matches.map((match) => ({ match, verdict: toVerdict(target), reason: origin.object, origin })));
}

export function addFilterRules(firewall: UserFirewall, context: FirewallContext): void {
  const { reader, zones } = context;
  for (const spec of reader.read(ruleSpecs, rescueRule)) addRule(spec, firewall, context);
  for (const spec of reader.read(forwardingSpecs)) {
    const [source, destination] = [
      zones.find(spec.fields.src, spec, "src"),
      zones.find(spec.fields.dest, spec, "dest"),
    ];
    const between = source?.exact && destination?.exact ? narrow(source.source, destination.destination) : undefined;
    const match = between && narrow(between, { family: spec.fields.family });
    // Behind the port forwards, as in OpenWrt, and before the zones' own policies.
    if (match)
      firewall.forwardPolicies.push({ match, verdict: "accept", reason: spec.origin.object, origin: spec.origin });
  }
}
