// Turns an mwan3 file into the same intent that the settings and the SDEWAN resources give.
import type * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import { problem, refusal, type Outcome, type Problem } from "../../native/errors/problem.ts";
import { parseAddress, type Family, type Prefix } from "../../native/net/address.ts";
import { decode, salvage } from "../../native/parsing/decode.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import { limits } from "../../native/parsing/limits.ts";
import { didYouMean, nearMiss } from "../../native/parsing/near-miss.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import type {
  InterfaceIntent,
  LogicalInterface,
  MemberIntent,
  PolicyIntent,
  RoutingIntent,
  RuleIntent,
} from "../intent.ts";
import { NetworkPackage } from "./network.ts";
import * as schemas from "./schemas.ts";
import { originOf, valuesOf } from "./section.ts";
import { parseUci, UciError, UciPastLimit, type UciSection } from "./syntax.ts";

export interface Mwan3File extends RoutingIntent {
  markMask?: { mask: number; origin: Origin };
}

function isOwn({ packageName }: UciSection): boolean {
  return packageName === "" || packageName === "mwan3";
}

function requireFew(sections: readonly UciSection[], type: string, most: number): void {
  const excess = sections.filter((section) => isOwn(section) && section.type === type).at(most);
  if (excess) throw new UciPastLimit(excess.line, most, `${type}s`);
}

export function parseMwan3Syntax(text: string, file: string): Outcome<UciSection[]> {
  try {
    const sections = parseUci(text);
    requireFew(sections, "rule", limits.rules);
    // Only those that are WANs count as such, which is not known yet.
    requireFew(sections, "interface", limits.devices);
    return { value: sections, problems: [] };
  } catch (error) {
    if (!(error instanceof UciError)) throw error;
    const code = error instanceof UciPastLimit ? "limit-exceeded" : "syntax-invalid";
    return refusal(problem(code, { object: `File/${file}` }, `${file}:${error.line}: ${error.message}`));
  }
}

/** The part of a rule that a section and a Mwan3Rule write alike. */
export function ruleIntent(
  name: string,
  origin: Origin,
  at: string[],
  fields: z.infer<z.ZodObject<typeof schemas.ruleFields>>,
): Omit<RuleIntent, "policy"> {
  const { family, proto, src_ip, dest_ip, src_port, dest_port, sticky, timeout } = fields;
  return {
    name,
    origin,
    path: [],
    portsPath: [...at, dest_port ? "dest_port" : "src_port"],
    match: {
      family,
      protocols: proto,
      sources: [src_ip],
      destinations: [dest_ip],
      sourcePorts: src_port,
      destinationPorts: dest_port,
    },
    stickySeconds: sticky ? timeout : undefined,
  };
}

interface Read<Fields> {
  name: string;
  origin: Origin;
  fields: Fields;
}

const mostProblems = 1000;
const sectionTypes = ["globals", "interface", "member", "policy", "rule", "ipset"];

class Mwan3Reader {
  readonly problems: Problem[] = [];
  readonly logicalInterfaces: ReadonlyMap<string, LogicalInterface>;
  private readonly network: NetworkPackage;

  constructor(
    private readonly sections: readonly UciSection[],
    private readonly file: string,
    private readonly lastGood: LastGood<string>,
  ) {
    this.network = new NetworkPackage(sections, file);
    this.logicalInterfaces = this.network.logicalInterfaces;
    const stray = this.own.find(({ type, options }) => type === "interface" && options.has("proto"));
    if (stray) {
      const message =
        'this is an option of /etc/config/network. To join the two files, start one with "package network" and the other with "package mwan3", as "uci export" does.';
      this.problems.push(problemAt("key-unknown", originOf(stray, file), ["proto"], message, "warning"));
    }
    for (const section of this.own.filter(({ type }) => !sectionTypes.includes(type))) {
      const message = `unknown type of section, "${section.type}", ignored.${didYouMean(section.type, sectionTypes)}`;
      const severity = nearMiss(section.type, sectionTypes) ? "error" : "warning";
      this.problems.push(problemAt("key-unknown", originOf(section, this.file), [], message, severity));
    }
  }

  /** A bad section gives way to its last good version. Failing that, `isSalvaged` keeps its good options. */
  read<Fields>(
    type: string,
    schema: z.ZodType<Fields>,
    isSalvaged: boolean,
    sections: readonly UciSection[] = this.own,
  ): Read<Fields>[] {
    return sections
      .filter((section) => section.type === type)
      .flatMap((section) => {
        const { name } = section;
        const origin = originOf(section, this.file);
        const values = valuesOf(section);
        const interpret = (text: string): Outcome<Fields> => decode(schema, JSON.parse(text), origin, "warn");
        const text = JSON.stringify(values);
        // An unnamed section's last good version could be that of another, which has since moved.
        const outcome = name.startsWith("@")
          ? interpret(text)
          : this.lastGood.read(origin.object, { value: text, problems: [] }, interpret);
        this.problems.push(...outcome.problems);
        const fields = outcome.value ?? (isSalvaged ? salvage(schema, values, origin) : undefined);
        return fields === undefined ? [] : [{ name, origin, fields }];
      });
  }

  interfaces(): InterfaceIntent[] {
    return this.read("interface", schemas.wanInterface, true).map(({ name, origin, fields }) => {
      const family = fields.family === "ipv4" ? 4 : 6;
      const { track_ip: targets, reliability, check_quality: judged, flush_conntrack: flushes } = fields;
      const refuse = (path: PropertyKey[], message: string): unknown =>
        fields.enabled && this.problems.push(problemAt("value-invalid", origin, path, message));
      if (targets.length > 0 && (reliability ?? 1) > targets.length) {
        refuse(
          ["reliability"],
          `expected at most the number of track_ip, ${targets.length}, or the link could never be online. That number is used.`,
        );
      }
      const stranger = targets.findIndex((target) => parseAddress(target) && target.includes(":") !== (family === 6));
      if (stranger >= 0)
        refuse(
          ["track_ip", stranger],
          `expected an ${fields.family} address, as the interface's family is. It is not used.`,
        );

      const method = schemas.trackMethods[fields.track_method];
      const quality = {
        failure: { latencyMs: fields.failure_latency, lossPercent: fields.failure_loss },
        recovery: { latencyMs: fields.recovery_latency, lossPercent: fields.recovery_loss },
      };
      return {
        name,
        origin,
        path: [],
        family,
        ...this.linkOf(name, family, fields.enabled),
        failback: flushes.some((event) => ["ifup", "connected", "always"].includes(event)),
        tracking: {
          targets,
          method: method === "http" && fields.httping_ssl ? "https" : method,
          reliability,
          count: fields.count,
          timeoutMs: fields.timeout,
          intervalMs: fields.interval,
          failureIntervalMs: fields.failure_interval,
          recoveryIntervalMs: fields.recovery_interval,
          keepFailureInterval: fields.keep_failure_interval,
          down: fields.down,
          up: fields.up,
          size: fields.size,
          ttl: fields.max_ttl,
          initialState: fields.initial_state,
          quality: judged ? quality : undefined,
        },
      };
    });
  }

  policies(interfaces: readonly InterfaceIntent[]): PolicyIntent[] {
    const known = interfaces.map(({ name }) => name);
    const members = new Map(
      this.read("member", schemas.member, false).map(({ name, origin, fields }): [string, MemberIntent[]] => {
        const { interface: wanted, metric, weight } = fields;
        if (known.includes(wanted)) return [name, [{ name: wanted, origin, path: ["interface"], metric, weight }]];
        const message = `there is no interface section ${wanted}, so the member is not used.${didYouMean(wanted, known)}`;
        this.problems.push(problemAt("reference-unknown", origin, ["interface"], message));
        return [name, []];
      }),
    );
    const written = this.own.filter(({ type }) => type === "member").map(({ name }) => name);
    const isWritten = new Set(written);
    let unknown = 0;
    return this.read("policy", schemas.policy, true).map(({ name, origin, fields }) => {
      for (const [index, member] of fields.use_member.entries()) {
        if (isWritten.has(member) || ++unknown > mostProblems) continue;
        const message = `there is no member ${member}.${didYouMean(member, written)}`;
        this.problems.push(problemAt("reference-unknown", origin, ["use_member", index], message));
      }
      return {
        name,
        origin,
        path: [],
        lastResort: fields.last_resort,
        members: fields.use_member.flatMap((member) => members.get(member) ?? []),
      };
    });
  }

  rules(): RuleIntent[] {
    const rules = this.read("rule", schemas.rule, false).filter(({ fields }) => fields.enabled);
    const sources = distinct(rules.flatMap(({ fields }) => fields.src_iface ?? []));
    this.problems.push(...sources.flatMap((name) => this.network.bridgeProblems(name)));
    return rules.map(({ name, origin, fields }) => ({
      ...ruleIntent(name, origin, [], fields),
      policy: { name: fields.use_policy, origin, path: ["use_policy"] },
      sourceInterface:
        fields.src_iface === undefined ? undefined : { name: fields.src_iface, origin, path: ["src_iface"] },
      addressSet: fields.ipset === undefined ? undefined : { name: fields.ipset, origin, path: ["ipset"] },
    }));
  }

  /** The file's own sets, and those of OpenWrt's firewall that a rule uses and that list their entries. */
  addressSets(rules: readonly RuleIntent[]): Map<string, Prefix[]> {
    const used = new Set(rules.map(({ addressSet }) => addressSet?.name));
    const firewalls = this.sections.filter(
      ({ packageName, name, options }) =>
        packageName === "firewall" && options.has("entry") && used.has(options.get("name")?.at(-1)?.text ?? name),
    );
    const sets = this.read("ipset", schemas.ipset, false, [...firewalls, ...this.own]);
    return new Map(sets.map(({ name, fields }) => [fields.name ?? name, fields.entry]));
  }

  /** What the `network` package adds to an interface. One that is disabled there never comes up. */
  private linkOf(
    name: string,
    family: Family,
    enabled: boolean,
  ): Pick<InterfaceIntent, "enabled" | "logicalName" | "nextHop" | "metric"> {
    const logicalName = this.network.interfaceFor(name, family);
    if (logicalName === undefined) return { enabled };
    const { nextHop, problems } = this.network.gatewayOf(logicalName, family);
    const isUsed = enabled && !this.logicalInterfaces.get(logicalName)?.isDisabled;
    if (isUsed) this.problems.push(...problems, ...this.network.bridgeProblems(logicalName));
    return { enabled: isUsed, logicalName, nextHop, metric: this.network.metricOf(logicalName) };
  }

  private get own(): UciSection[] {
    return this.sections.filter(isOwn);
  }
}

export function readMwan3(
  sections: readonly UciSection[],
  file: string,
  lastGood: LastGood<string>,
): Required<Outcome<Mwan3File>> {
  const reader = new Mwan3Reader(sections, file, lastGood);
  const globals = reader.read("globals", schemas.globals, true).at(-1);
  if (globals?.fields.logging) {
    reader.problems.push(
      problemAt(
        "option-unsupported",
        globals.origin,
        ["logging"],
        'packets are not logged. "slicegate explain" tells which rule a flow takes.',
      ),
    );
  }
  const interfaces = reader.interfaces();
  const mask = globals?.fields.mmx_mask;
  const policies = reader.policies(interfaces);
  const rules = reader.rules();
  const value = {
    interfaces,
    logicalInterfaces: reader.logicalInterfaces,
    policies,
    rules,
    addressSets: reader.addressSets(rules),
    bypassTables: globals?.fields.rt_table_lookup ?? [],
    markMask: globals && mask !== undefined ? { mask, origin: globals.origin } : undefined,
  };
  // Errors first, so that the exit status stays true.
  const problems = ["error", "warning"].flatMap((wanted) =>
    reader.problems.filter(({ severity }) => severity === wanted),
  );
  return { value, problems: problems.slice(0, mostProblems) };
}
