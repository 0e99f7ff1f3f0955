// Writes the running multi-WAN model as the `network` and `mwan3` configuration that would route the same.
import { distinct } from "../../native/collections/diff.ts";
import { familyOf, hostOf, netmaskOf, type Family, type Prefix } from "../../native/net/address.ts";
import type { Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { isCatchAll } from "../match/evaluate.ts";
import { protocolName } from "../match/fields.ts";
import type { AddressClause } from "../match/match.ts";
import { describePorts, describeTerm } from "../match/terms.ts";
import type { MultiWan, NumberedWan, Policy, PolicyRule } from "../model.ts";
import { completeTracking } from "../tracking/options.ts";
import { formatSection } from "./syntax.ts";

/** mwan3 skips a policy or a rule with a longer name. */
const longestName = 15;
const methodNames = {
  ping: "ping",
  arp: "arping",
  tcp: "nping-tcp",
  udp: "nping-udp",
  http: "httping",
  https: "httping",
  dns: "nslookup",
} as const;

/** All of a package's sections share one name space. */
class SectionNames {
  private readonly taken = new Set(["globals", "default", "unreachable", "blackhole"]);
  private readonly given = new Map<unknown, string>();

  of(owner: unknown, wanted: string, longest: number = longestName): string {
    const stem = wanted.replace(/\W+/g, "_").replace(/^_|_$/g, "") || "unnamed";
    let name = this.given.get(owner) ?? stem.slice(0, longest);
    for (let count = 2; !this.given.has(owner) && this.taken.has(name); count++)
      name = `${stem.slice(0, longest - 1 - String(count).length)}_${count}`;
    this.given.set(owner, name);
    this.taken.add(name);
    return name;
  }
}

function networkSection(name: string, device: DeviceName, prefixes: readonly Prefix[], wan?: NumberedWan): string {
  const of = (family: Family): Prefix[] =>
    prefixes.filter((prefix) => familyOf(prefix) === family && (wan?.family ?? family) === family);
  const [first] = of(4);
  return formatSection("interface", name, {
    device,
    proto: "static",
    ipaddr: of(4).length > 1 ? of(4) : first && hostOf(first),
    netmask: of(4).length === 1 && first ? netmaskOf(first) : undefined,
    ip6addr: of(6),
    [wan?.family === 6 ? "ip6gw" : "gateway"]: wan?.nextHop,
    metric: wan?.metric,
  });
}

function interfaceSection(
  name: string,
  { enabled, family, tracking, metered, allowance }: NumberedWan,
  failback: boolean,
): string {
  const { quality } = tracking;
  const section = formatSection("interface", name, {
    enabled: Number(enabled),
    family: `ipv${family}`,
    track_ip: tracking.targets,
    track_method: methodNames[tracking.method],
    httping_ssl: tracking.method === "https" ? 1 : undefined,
    reliability: tracking.reliability || undefined,
    count: tracking.count,
    size: tracking.size,
    max_ttl: tracking.ttl,
    timeout: (tracking.timeoutMs ?? 1000) / 1000,
    interval: tracking.intervalMs / 1000,
    failure_interval: tracking.failureIntervalMs / 1000,
    recovery_interval: tracking.recoveryIntervalMs / 1000,
    keep_failure_interval: tracking.keepFailureInterval ? 1 : undefined,
    down: tracking.down,
    up: tracking.up,
    initial_state: tracking.initialState,
    check_quality: quality && 1,
    failure_latency: quality && Math.ceil(quality.failure.latencyMs ?? 999_999),
    recovery_latency: quality && Math.floor(quality.recovery.latencyMs ?? 999_999),
    failure_loss: quality && Math.ceil(quality.failure.lossPercent ?? 100),
    recovery_loss: quality && Math.floor(quality.recovery.lossPercent ?? 100),
    flush_conntrack: ["disconnected", ...(failback ? ["connected"] : [])],
  });
  const standard = completeTracking({ targets: [], method: tracking.method });
  const beyond = [
    tracking.pace === "steady" && "rounds that overlap",
    tracking.timeoutMs === undefined && "a timeout that follows the round trip",
    tracking.port !== standard.port && `port ${tracking.port}`,
    tracking.flushAfterMs !== standard.flushAfterMs && `a flush after ${tracking.flushAfterMs} ms`,
    tracking.flapHoldMs !== standard.flapHoldMs && `a hold of ${tracking.flapHoldMs} ms after a flap`,
    quality?.failure.jitterMs !== undefined && "a limit on jitter",
    metered && "slow probes on standby",
    allowance.budgetBytes !== undefined && "a monthly budget",
  ].filter(Boolean);
  return beyond.length > 0 ? `# mwan3 has no option for: ${beyond.join(", ")}\n${section}` : section;
}

function policySections(policy: Policy, names: SectionNames): string[] {
  const members = policy.members
    .filter(({ wan }) => !wan.peer)
    .map(({ wan, metric, weight }) => {
      const wanName = names.of(wan, wan.name);
      const wanted = `${wanName}_m${metric}_w${weight}`;
      return { name: names.of(wanted, wanted, 64), options: { interface: wanName, metric, weight } };
    });
  const own = formatSection("policy", names.of(policy, policy.name), {
    use_member: members.map(({ name }) => name),
    last_resort: policy.lastResort,
  });
  const beyond = [
    ...(policy.thresholds ? ["this policy's thresholds"] : []),
    ...policy.members.flatMap(({ wan }) => (wan.peer ? `the member ${wan.name}` : [])),
  ];
  const note = beyond.length > 0 ? `# mwan3 has no option for: ${beyond.join(", ")}\n` : "";
  return [...members.map(({ name, options }) => formatSection("member", name, options)), note + own];
}

/** An mwan3 rule has one protocol and one source interface, so one of ours may take several. */
function ruleSections(
  { name, match, target, sticky }: PolicyRule,
  names: SectionNames,
  interfaceOf: (device: DeviceName) => string,
): string[] {
  const addresses = (clauses: readonly AddressClause[] = []): string | undefined =>
    clauses.flat().map(describeTerm).join() || undefined;
  const protocols = match.protocols?.length ? match.protocols.map(protocolName) : ["all"];
  return (match.from ?? [undefined]).flatMap((device) =>
    protocols.map((proto) =>
      formatSection("rule", names.of({}, name), {
        family: match.family && `ipv${match.family}`,
        proto,
        src_iface: device && interfaceOf(device),
        src_ip: addresses(match.sources),
        src_port: match.sourcePorts && describePorts(match.sourcePorts),
        dest_ip: addresses(match.destinations),
        dest_port: match.destinationPorts && describePorts(match.destinationPorts),
        ipset: match.destinationSet?.name,
        sticky: sticky && 1,
        timeout: sticky?.timeoutSeconds,
        use_policy: typeof target === "string" ? target : names.of(target, target.name),
      }),
    ),
  );
}

export function exportUci(
  multiWan: MultiWan,
  claim: Claim,
  inside: readonly DeviceName[],
  prefixesOf: (device: DeviceName) => Prefix[],
): string {
  const { wans, defaultPolicy, policies, rules, bypassTables } = multiWan;
  const names = new SectionNames();
  const interfaceOf = (device: DeviceName): string => {
    const wan = wans.find((candidate) => candidate.device === device);
    return wan ? names.of(wan, wan.name) : names.of(device, device);
  };
  const network = [
    ...wans.map((wan) => networkSection(names.of(wan, wan.name), wan.device, prefixesOf(wan.device), wan)),
    ...distinct([...inside, ...rules.flatMap(({ match }) => match.from ?? [])])
      .filter((device) => !wans.some((wan) => wan.device === device))
      .map((device) => networkSection(interfaceOf(device), device, prefixesOf(device))),
  ];
  const returning = multiWan.policiesInUse
    .filter(({ failbackNumber }) => failbackNumber)
    .flatMap(({ members }) => members.map(({ wan }) => wan));
  const hasRest = distinct(wans.map(({ family }) => family)).some(
    (family) => !rules.some(({ match }) => isCatchAll(match, family)),
  );
  const rest: PolicyRule[] = hasRest ? [{ name: "the_rest", place: "", match: {}, target: defaultPolicy }] : [];
  const mwan3 = [
    formatSection("globals", "globals", {
      mmx_mask: `0x${claim.wanMarkMask.toString(16).toUpperCase()}`,
      rt_table_lookup: bypassTables.map(String),
    }),
    ...wans.map((wan) => interfaceSection(names.of(wan, wan.name), wan, returning.includes(wan))),
    ...distinct([...policies, ...(hasRest ? [defaultPolicy] : [])].flatMap((policy) => policySections(policy, names))),
    ...distinct(rules.flatMap(({ match }) => match.destinationSet ?? [])).map((set) =>
      formatSection("ipset", names.of(set, `set_${set.name}`, 64), { name: set.name, entry: set.prefixes }),
    ),
    ...[...rules, ...rest].flatMap((rule) => ruleSections(rule, names, interfaceOf)),
  ];
  return `${["package network", ...network, "package mwan3", ...mwan3].join("\n\n")}\n`;
}
