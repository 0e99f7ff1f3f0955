import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import { rankWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { addressesOf } from "../../cnf/routing/wans.ts";
import { KernelWatch } from "../../native/converge/kernel-watch.ts";
import { Failure } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Mark } from "../../native/net/claim.ts";
import { isTunnelDeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import { forgetConnections } from "../../native/netlink/conntrack.ts";
import { expectedFailure, isDescriptorShortage } from "../../native/process/descriptors.ts";
import type { Egress } from "../../native/sockets/lookup.ts";
import { Loop } from "../../native/timers/loop.ts";
import type { Engine } from "../engines/engine.ts";
import { Tunnels } from "../engines/tunnels.ts";
import { PeerStatusServers } from "../sidecar/peer-status.ts";
import { planSite } from "../site/plan.ts";
import { resolveSite, type Site, type SiteOptions } from "../site/site.ts";
import { retiredTunnels } from "../slices/plan-filter.ts";
import { movedUdpFlows } from "../slices/plan-translation.ts";
import type { InputPaths, Inputs } from "../sources/inputs.ts";
import { Names } from "../sources/names.ts";
import type { InputWatch } from "../sources/watch.ts";
import { buildStatus } from "../status/build.ts";
import { deviceStatuses } from "../status/devices.ts";
import { noDurations, withDuration } from "../status/durations.ts";
import { EventLog } from "../status/events.ts";
import { pathRoundTripMs } from "../status/gateways.ts";
import { queueStatuses } from "../status/queues.ts";
import { unkeptServices } from "../status/slices.ts";
import type { Explanation, PlanReport, Status } from "../status/types.ts";
import { stateSaved } from "../store/disk.ts";
import type { SiteMemory } from "../store/memory.ts";
import type { Store } from "../store/store.ts";
import type { ApiClients } from "./api-clients.ts";
import { DescriptorWatch } from "./descriptor-watch.ts";
import { reportPlan, reportUci } from "./dry-run.ts";
import { explain, type Question } from "./explain.ts";
import { ExposureWatch } from "./exposure-watch.ts";
import { healthOf } from "./health.ts";
import { mustHoldBack } from "./hold-back.ts";
import { SiteKernel } from "./kernel.ts";
import { Readiness } from "./readiness.ts";
import { withKernelsMemory } from "./recall.ts";
import { refusedOthers } from "./refused-traffic.ts";
import { Repairs } from "./repairs.ts";
import { Steerer } from "./steerer.ts";

/** Lets a burst of events become one pass. */
const passPauseMs = 50;
const announcementPauseMsPerPath = 2;
const longStepMs = 50;
const retryMs = 1000;
/** For what no event tells: some sysctls, a certificate's date, a state directory that has room again. */
const resyncMs = 30_000;

export interface DaemonParts {
  options: InputPaths & SiteOptions;
  store: Store;
  /** It has been opened, which gave `firstInputs`. */
  inputWatch: InputWatch;
  firstInputs: Inputs;
  engine: Engine;
  /** Present if there is an API server. */
  apiClients?: ApiClients;
  log: Logger;
}

/** Events only mark the state dirty; one loop plans and applies it. */
export class Daemon {
  readonly events: EventLog;
  private readonly kernel: SiteKernel;
  private readonly tunnels: Tunnels;
  private readonly steerer: Steerer;
  private readonly names: Names;
  private readonly passes = new Loop(() => this.runPass());
  private readonly repairs = new Repairs({
    requestPass: () => this.passes.request(),
    onRepaired: (message) => this.events.repaired(message),
    onConflictEnded: () => this.announce(),
  });
  private watch: KernelWatch | undefined;
  private nextPass: NodeJS.Timeout | undefined;
  private inputs: Inputs;
  private network: Network;
  /** The latest site, and the latest whose guards stand. They differ only while nft fails. */
  private site: Site;
  private applied: Site | undefined;
  /** What the last whole pass was made from. Reports speak of this, and not of inputs that have since come. */
  private reported: { inputs: Inputs; site: Site } | undefined;
  private readonly peerStatus = new PeerStatusServers((path) => {
    const course = this.steerer.pilots.courseOf(path);
    return { up: course?.isUp ?? false, rttMs: pathRoundTripMs(course) };
  });
  private readonly sourceReads = new Loop(async () => {
    this.accept(this.parts.inputWatch.files.refresh(this.inputs));
    await sleep(passPauseMs);
  });
  /** A status speaks of everything. While a large site's paths move, one for each would hold up the others. */
  private readonly announcements = new Loop(async () => {
    this.announce();
    await sleep(announcementPauseMsPerPath * this.site.paths.length);
  });
  private passProblems: Problem[] = [];
  private passCount = 0;
  private passDurations = noDurations;
  private readonly fileChanges = { read: 0, passed: 0 };
  /** The number of the last change of the files in which no removal was waiting for its grace. */
  private lastFinalChange = 0;
  private readonly exposures = new ExposureWatch(() => this.announcements.request());
  private readonly readiness = new Readiness();
  private readonly descriptors = new DescriptorWatch(() => this.passes.request());

  constructor(private readonly parts: DaemonParts) {
    const { store, engine, log } = parts;
    this.events = new EventLog(log);
    this.kernel = new SiteKernel(store.host, (entry) => this.repairs.note(entry));
    this.tunnels = new Tunnels(engine, () => this.steerer.loop.request());
    this.steerer = new Steerer({
      kernel: this.kernel,
      tunnels: this.tunnels,
      store,
      isRetiring: (path) => parts.apiClients?.isRetiring(path) ?? false,
      applied: () => this.applied && { site: this.applied, network: this.network },
      onRepair: (entry) => this.repairs.note(entry),
      onRefused: () => this.repairs.report("chain"),
      onSteered: () => {
        this.repairs.conclude();
        this.announcements.request();
      },
    });
    this.names = new Names(
      store.names,
      () => this.egress,
      () => this.passes.request(),
    );
    this.inputs = parts.firstInputs;
    if (!this.inputs.complete) throw new Failure(this.inputs.problems.map(({ message }) => message).join("\n"));
    this.network = this.kernel.network();
    this.site = this.resolve();
  }

  start(): void {
    this.watch = new KernelWatch(this.inputs.claim, {
      writer: this.kernel.socket,
      onNetwork: (deviceIndex) => {
        this.changedDevices.add(deviceIndex);
        this.deviceReads.request();
      },
      onCommit: () => this.steerer.onCommit(),
      onTouched: (kind) => this.repairs.report(kind),
    });
    this.parts.apiClients?.start({
      snapshot: () => {
        if (this.reported?.site !== this.site) return undefined;
        const status = this.statesIfReadable();
        return status && { ...this.reported, network: this.network, status };
      },
      tunnelsStarted: () => this.tunnels.started(),
      onSources: () => this.sourceReads.request(),
    });
    this.descriptors.start();
    this.parts.inputWatch.start((inputs, isFinal) => {
      this.fileChanges.read++;
      if (isFinal) this.lastFinalChange = this.fileChanges.read;
      this.accept(inputs);
    });
    this.sourceReads.request();
    this.passes.request();
  }

  /** Leaves the kernel as it is: forwarding goes on, and slices stay closed. */
  async stop(): Promise<void> {
    this.parts.inputWatch.stop();
    this.descriptors.stop();
    this.watch?.stop();
    this.watch = undefined;
    await Promise.all([this.passes.stop(), this.deviceReads.stop(), this.sourceReads.stop()]);
    clearTimeout(this.nextPass);
    this.names.stop();
    this.exposures.stop();
    const farewell = this.parts.apiClients?.stop();
    await this.steerer.stop();
    await this.announcements.stop();
    this.repairs.stop();
    await Promise.all([farewell, this.tunnels.stop(), this.peerStatus.serve([])]);
  }

  get isReady(): boolean {
    return this.readiness.isReady;
  }

  status(): Status {
    const states = this.states();
    const { socket } = this.kernel;
    return {
      ...states,
      queues: queueStatuses(this.site, this.network, socket),
      devices: deviceStatuses(states, this.network, socket),
    };
  }

  /** The status without the counters of queues and devices, which cost requests to the kernel. */
  private states(): Status {
    const refusals = this.steerer.failures.map(kernelProblem);
    return buildStatus({
      site: this.site,
      network: this.network,
      monitor: this.steerer.monitor,
      health: this.health,
      tunnels: this.tunnels,
      pilots: this.steerer.pilots,
      appPods: (slice) => this.parts.apiClients?.appPods(slice) ?? [],
      ready: this.isReady,
      kernel: {
        passes: this.passCount,
        passDurations: this.passDurations,
        fileChanges: { ...this.fileChanges },
        bulkQueue: this.kernel.shaper.bulkQueue,
      },
      problems: [
        ...this.descriptors.problems,
        ...this.passProblems,
        ...this.parts.inputWatch.problems,
        ...refusals,
        ...this.repairs.problems,
        ...this.parts.store.problems,
        ...this.peerStatus.problems,
        ...this.names.problems,
        ...this.exposures.problems,
        ...(this.parts.apiClients?.hasLocalApi ? [] : unkeptServices(this.site)),
        ...(this.parts.apiClients?.problems ?? []),
      ],
    });
  }

  /** Undefined while there is no descriptor to read the process's own figures with. */
  private statesIfReadable(): Status | undefined {
    try {
      return this.states();
    } catch (error) {
      if (isDescriptorShortage(error)) return undefined;
      throw error;
    }
  }

  plan(): PlanReport {
    return reportPlan(this.kernel, this.site, this.steerer);
  }

  uci(): string {
    return reportUci(this.site);
  }

  explain(question: Question): Promise<Explanation> {
    return explain(
      { site: this.applied ?? this.site, network: this.network, health: this.health, socket: this.kernel.socket },
      question,
    );
  }

  private get health(): WanHealth {
    return healthOf(this.steerer.monitor, this.network);
  }

  /** By the best WAN, whatever the pod's default route is. */
  private get egress(): Egress {
    const [wan] = rankWans(this.site.multiWan, 4, this.health);
    const [localAddress] = wan ? addressesOf(wan, this.network) : [];
    return { localAddress, nameservers: this.inputs.settings.nameservers };
  }

  /** By index, since the network was last read for them. Undefined stands for a default route, or for any. */
  private changedDevices = new Set<number | undefined>();
  /** Loss of carrier takes the short road: a pass may be in the middle of its work. */
  private readonly deviceReads = new Loop(async () => {
    const [changed, before] = [this.changedDevices, this.network];
    this.changedDevices = new Set();
    await this.reportingFailure(() => void (this.network = this.kernel.network()));
    await this.steerer.loop.settle();
    // The tunnel devices are our own work, which may be fought over. All else is an input.
    const devices = [...before.devices.values(), ...this.network.devices.values()];
    if (changed.has(undefined) || devices.some(({ name, index }) => changed.has(index) && !isTunnelDeviceName(name)))
      this.passes.request();
    // An engine that comes or goes changes only its device's carrier.
    else if (!this.kernel.hasTunnelDevices(this.network)) this.repairs.report("device");
  });

  private accept(inputs: Inputs): void {
    if (inputs === this.inputs) return;
    this.inputs = inputs.complete ? inputs : { ...this.inputs, problems: inputs.problems };
    this.passes.request();
  }

  private announce(): void {
    const states = this.statesIfReadable();
    if (states) this.events.observe(states);
    const { pilots } = this.steerer;
    this.names.hurry(this.site.paths.flatMap((path) => (pilots.courseOf(path)?.isUp ? [] : path.pairing.hosts)));
    this.parts.apiClients?.report(this.egress, this.inputs.settings.hubOverWans);
  }

  private resolve(): Site {
    const foreignRules = this.kernel.foreignRules(this.inputs.claim);
    const options = { ...this.parts.options, names: this.names.found, foreignRules };
    const { site, host } = this.parts.store;
    // With no claim there has been a cleanup, and the host may have been set up anew since.
    const stored = host.value.claim ? site.value : { ...site.value, othersModes: {}, defaultsOnWans: [] };
    const memory = this.applied
      ? site.value
      : withKernelsMemory(stored, this.kernel.socket, host.value.claim ?? this.inputs.claim, this.network);
    return resolveSite(this.inputs, options, this.network, memory, Date.now());
  }

  private async reportingFailure(work: () => void | Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      this.passProblems = [kernelProblem(expectedFailure(error))];
    }
  }

  private async runPass(): Promise<void> {
    clearTimeout(this.nextPass);
    // A failover that is under way gets the processor first.
    await this.deviceReads.catchUp();
    await this.steerer.loop.catchUp();
    const startMs = performance.now();
    const { lastFinalChange } = this;
    await this.repairs.during(() => this.reportingFailure(() => this.converge()));
    this.passDurations = withDuration(this.passDurations, (performance.now() - startMs) / 1000);
    this.passCount++;
    this.fileChanges.passed = lastFinalChange;
    this.announce();
    const failed = this.steerer.failures.length > 0 || this.passProblems.some(({ code }) => code === "kernel-refused");
    this.nextPass = setTimeout(
      () => this.passes.request(),
      failed ? Math.max(retryMs, this.repairs.retryDelayMs) : resyncMs,
    );
    await sleep(passPauseMs);
  }

  /** Runs a step of a pass. After a long one, as with thousands of rules, probes and steering go before the next. */
  private async step<Value>(work: () => Value): Promise<Value> {
    const startMs = performance.now();
    const value = work();
    if (performance.now() - startMs < longStepMs) return value;
    // The timers that are due run during the first wait, and the sockets are read during the second.
    await sleep(1);
    await nextTurn();
    await this.deviceReads.catchUp();
    await this.steerer.loop.catchUp();
    return value;
  }

  private async converge(): Promise<void> {
    const { store } = this.parts;
    const { inputs } = this;
    const { claim } = inputs;
    this.watch?.follow(claim);
    const held = this.kernel.listTable(claim);
    if (!this.applied && mustHoldBack(inputs, held, store)) {
      this.site = this.resolve();
      const message =
        "Nothing is changed until every resource can be read, as the state directory has no last good version.";
      this.passProblems = [problem("inputs-awaited", { object: "Site" }, message)];
      return;
    }

    const network = (this.network = this.kernel.network());
    const sources = this.parts.inputWatch.files.memory;
    const site = await this.step(() => (this.site = this.resolve()));
    const remember = (): void => {
      store.sources.save(sources);
      store.site.save(site.memory);
    };
    // Decisions, such as numbers, are stored before the kernel has them, so that a restart in between makes the same.
    // With no new ones, the kernel need not wait for the disk.
    const hasNewDecisions = !isDeepStrictEqual(decisionsOf(site.memory), decisionsOf(store.site.value));
    if (hasNewDecisions) {
      remember();
      await stateSaved();
    }
    const plan = await this.step(() => planSite(site, network, this.health));
    const staleFlows = movedUdpFlows(this.applied?.translations ?? [], site.translations, claim);
    const changes = this.kernel.comparePlan(claim, network, held, plan);
    const unflushed: string[] = [];
    const { guarded, forwarding, failures } = await this.kernel.apply(changes, () => {
      this.applied = site;
      // This must end before the pass removes the routes and rules that these flows still use.
      unflushed.push(...staleFlows.flatMap(flushFlows));
    });
    failures.push(...unflushed);
    if (!hasNewDecisions) remember();
    if (guarded) {
      this.network = this.kernel.network();
      await this.steerer.loop.settle();
      await this.peerStatus.serve(site.paths);
      this.names.want(site.wantedNames);
      this.exposures.follow(site.translations, claim.nftTable);
      failures.push(...(await this.kernel.adoptClaim(claim)));
      // The listing is kept until the next transaction, so the next change need not wait for it.
      this.kernel.listTable(claim);
    }
    await stateSaved();
    this.passProblems = [
      ...plan.problems,
      ...changes.problems,
      ...refusedOthers(inputs, site),
      ...failures.map(kernelProblem),
    ];
    this.readiness.follow({ claim, plan, guarded, forwarding }, this.kernel, this.network);
    this.reported = { inputs, site };
    // The rule that closed retired tunnels goes once they have.
    const retiredIn = (seen: Network): number => retiredTunnels(site.paths, seen).length;
    if (retiredIn(this.network) < retiredIn(network)) await this.converge();
  }
}

/** The memory without the last good versions of resources, which the inputs can give again. */
function decisionsOf(memory: SiteMemory): object {
  return { ...memory, objects: undefined };
}

/** Returns why the flows with this mark could not be flushed, or nothing. */
function flushFlows(mark: Mark): string[] {
  try {
    forgetConnections(mark);
    return [];
  } catch (error) {
    return [expectedFailure(error)];
  }
}

function kernelProblem(failure: string): Problem {
  return problem("kernel-refused", { object: "Kernel" }, `Could not ${failure}. It is tried again.`);
}
