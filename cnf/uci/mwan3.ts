// Turns an mwan3 file into the same intent that the settings and the SDEWAN resources give.
import type * as z from "zod";
import { parseAddress, type Prefix } from "../../native/values/address.ts";
import { decode, salvage } from "../../native/values/decode.ts";
import type { LastGood } from "../../native/values/last-good.ts";
import { limits } from "../../native/values/limits.ts";
import { didYouMean, nearMiss } from "../../native/values/near-miss.ts";
import { problemAt, type Origin } from "../../native/values/origin.ts";
import { problem, refusal, type Outcome, type Problem } from "../../native/values/problem.ts";
import type { InterfaceIntent, MemberIntent, PolicyIntent, RoutingIntent, RuleIntent } from "../intent.ts";
import * as schemas from "./schemas.ts";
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

  constructor(
    private readonly sections: readonly UciSection[],
    private readonly file: string,
    private readonly lastGood: LastGood<string>,
  ) {
    for (const section of this.own.filter(({ type }) => !sectionTypes.includes(type))) {
      const message = `unknown type of section, "${section.type}", ignored.${didYouMean(section.type, sectionTypes)}`;
      const severity = nearMiss(section.type, sectionTypes) ? "error" : "warning";
      this.problems.push(problemAt("key-unknown", this.originOf(section), [], message, severity));
    }
  }

  /** A bad section gives way to its last good version. Failing that, `isSalvaged` keeps its good options. */
  read<Fields>(type: string, schema: z.ZodType<Fields>, isSalvaged: boolean): Read<Fields>[] {
    return this.own
      .filter((section) => section.type === type)
      .flatMap((section) => {
        const { name } = section;
        const origin = this.originOf(section);
        const values = valuesOf(section);
        const interpret = (text: string): Outcome<Fields> => decode(schema, JSON.parse(text), origin, "warn");
        const text = JSON.stringify(values);
        // An unnamed section's last good version could be that of another, which has since moved.
        const outcome = name.startsWith("@")
          ? interpret(text)
          : this.lastGood.read(`mwan3/${type}/${name}`, { value: text, problems: [] }, interpret);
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

      const linked = this.sections.find(
        (section) => section.packageName === "network" && section.type === "interface" && section.name === name,
      );
      const link = linked && salvage(schemas.networkInterface, valuesOf(linked), origin);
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
        enabled: fields.enabled,
        failback: flushes.some((event) => ["ifup", "connected", "always"].includes(event)),
        device: link?.device ?? link?.ifname,
        nextHop: family === 4 ? link?.gateway : link?.ip6gw,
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
    return this.read("rule", schemas.rule, false)
      .filter(({ fields }) => fields.enabled)
      .map(({ name, origin, fields }) => ({
        ...ruleIntent(name, origin, [], fields),
        policy: { name: fields.use_policy, origin, path: ["use_policy"] },
        sourceInterface:
          fields.src_iface === undefined ? undefined : { name: fields.src_iface, origin, path: ["src_iface"] },
        addressSet: fields.ipset === undefined ? undefined : { name: fields.ipset, origin, path: ["ipset"] },
      }));
  }

  private get own(): UciSection[] {
    return this.sections.filter(isOwn);
  }

  private originOf({ type, name, line, options }: UciSection): Origin {
    return {
      object: `mwan3/${type}/${name}`,
      locate: ([key, index]) => {
        const values = options.get(String(key).toLowerCase());
        return `${this.file}:${(values?.[Number(index ?? 0)] ?? values?.at(-1))?.line ?? line}`;
      },
    };
  }
}

function valuesOf({ options }: UciSection): Record<string, unknown> {
  return Object.fromEntries(
    [...options].map(([key, values]) => [key, values.length === 1 ? values[0]?.text : values.map(({ text }) => text)]),
  );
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
  const sets = reader
    .read("ipset", schemas.ipset, false)
    .map(({ name, fields }): [string, Prefix[]] => [fields.name ?? name, fields.entry]);
  const value = {
    interfaces,
    policies: reader.policies(interfaces),
    rules: reader.rules(),
    addressSets: new Map(sets),
    bypassTables: globals?.fields.rt_table_lookup ?? [],
    markMask: globals && mask !== undefined ? { mask, origin: globals.origin } : undefined,
  };
  // Errors first, so that the exit status stays true.
  const problems = ["error", "warning"].flatMap((wanted) =>
    reader.problems.filter(({ severity }) => severity === wanted),
  );
  return { value, problems: problems.slice(0, mostProblems) };
}
