import type { Logger } from "pino";
import { describeBackup } from "./site-list.ts";
import type { Event, Problem, Status } from "./types.ts";

const keptEvents = 500;

/** `ended` is the message for when the fact is gone, if its object need not be. */
type Fact = Pick<Event, "type" | "severity" | "object" | "message"> & { ended?: string };

function severityOf(state: string): Event["severity"] {
  return ["online", "up", "disabled", "standby", "waiting", "connecting"].includes(state) ? "info" : "warning";
}

/** The states that are worth an event when they change, each under a key of its own. */
function factsIn({ ha, interfaces, policies, gateways, ipsec }: Status): Map<string, Fact> {
  const facts = new Map<string, Fact>();
  if (ha) {
    const other = ha.partner ? `the other was last heard as ${ha.partner.role}` : "no other is heard";
    facts.set("role", {
      type: "role",
      severity: "info",
      object: "Ha",
      message: `this gateway is ${ha.role}, and ${other}`,
    });
  }
  for (const { name, role, state, active, addresses } of interfaces) {
    const message = `${role} ${name} is ${state}${active ? " and active" : ""}, with ${addresses.join(", ") || "no address"}`;
    facts.set(`interface ${name}`, {
      type: "interface",
      severity: severityOf(state),
      object: `Interface/${name}`,
      message,
    });
  }
  for (const { name, members, lastResort } of policies.filter(({ inUse }) => inUse)) {
    const used = members.filter(({ percent }) => percent > 0).map(({ wan, percent }) => `${wan} (${percent} %)`);
    facts.set(`policy ${name}`, {
      type: "policy",
      severity: used.length > 0 ? "info" : "warning",
      object: `Policy/${name}`,
      message: `policy ${name} uses ${used.join(", ") || lastResort}`,
    });
  }
  for (const { name, namespace = "", state, paths, peer = name, peerSite } of gateways) {
    const object = `WorkerSliceGateway/${name}`;
    facts.set(`gateway ${namespace}/${name}`, {
      type: "gateway",
      severity: severityOf(state),
      object,
      message: `gateway ${name} is ${state}`,
    });
    if (peerSite?.onBackup) {
      const message = `site ${peer} is on ${describeBackup(peerSite)}`;
      const ended = `traffic with site ${peer} no longer takes its backup WAN`;
      facts.set(`site ${peer}`, { type: "site", severity: "warning", object, message, ended });
    }
    for (const { id, state: pathState, active, wan, keys } of paths) {
      const message = `path ${id} of ${name} is ${pathState}${active ? " and active" : ""}${wan ? `, on ${wan}` : ""}${keys === "old" && pathState === "up" ? ", with old keys" : ""}`;
      facts.set(`path ${namespace}/${name}/${id}`, { type: "path", severity: severityOf(pathState), object, message });
    }
  }
  for (const { object, namespace = "", name, state, remote, peers } of ipsec?.tunnels ?? []) {
    // The callers of a tunnel that takes many may come by any WAN.
    const wan = remote === undefined ? undefined : peers[0]?.wan;
    const message = `IPsec tunnel ${name} is ${state}${wan ? `, on ${wan}` : ""}`;
    facts.set(`ipsec ${namespace}/${object}`, { type: "ipsec", severity: severityOf(state), object, message });
  }
  return facts;
}

/** Turns changes of the status into events and log lines, so that nothing is logged while nothing changes. */
export class EventLog {
  readonly recent: Event[] = [];
  private facts = new Map<string, Fact>();
  private problems = new Map<string, Problem>();
  private lastId = 0;
  private readonly listeners = new Set<() => void>();

  constructor(private readonly log: Logger) {}

  /** Calls back after each new event, until the returned function is called. */
  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Records a repair of the kernel. It needs this call, because a repair does not show in the status. */
  repaired(message: string): void {
    this.add({ type: "repair", severity: "warning", object: "Kernel", message }, "warn");
  }

  /** Records that a spell of loss or delay has begun or ended. */
  qualityChanged(fact: Omit<Fact, "type">): void {
    this.add({ ...fact, type: "quality" }, fact.severity === "info" ? "info" : "warn");
  }

  /** Adds an event for each state or problem that differs from the last status. */
  observe(status: Status): void {
    const facts = factsIn(status);
    for (const [key, fact] of facts) if (fact.message !== this.facts.get(key)?.message) this.add(fact, "info");
    for (const [key, fact] of this.facts) {
      if (!facts.has(key) && fact.type !== "path")
        this.add(
          { ...fact, severity: "info", message: fact.ended ?? `${fact.object} is no longer in the inputs` },
          "info",
        );
    }
    this.facts = facts;

    const problems = new Map(status.problems.map((problem) => [JSON.stringify(problem), problem]));
    for (const [key, { code, severity, object, message }] of problems) {
      if (!this.problems.has(key))
        this.add(
          { type: "problem", severity, object, message: `${code}: ${message}` },
          severity === "error" ? "error" : "warn",
        );
    }
    const current = new Set(status.problems.map(({ code, object }) => `${code} ${object}`));
    for (const { code, object } of this.problems.values()) {
      if (!current.has(`${code} ${object}`))
        this.add({ type: "problem-cleared", severity: "info", object, message: `${code} is cleared` }, "info");
      current.add(`${code} ${object}`);
    }
    this.problems = problems;
  }

  private add({ type, severity, object, message }: Fact, level: "info" | "warn" | "error"): void {
    this.lastId++;
    this.recent.push({ id: this.lastId, time: new Date().toISOString(), type, severity, object, message });
    if (this.recent.length > keptEvents) this.recent.shift();
    this.log[level]({ type, object }, message);
    for (const listener of this.listeners) listener();
  }
}
