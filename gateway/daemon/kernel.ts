import { isSameData } from "../../native/collections/incremental.ts";
import { compareTable, compareTablePart, compareWithNoTable } from "../../native/converge/chains.ts";
import {
  combine,
  dropped,
  nothingCompared,
  runWrites,
  type Comparison,
  type PlanEntry,
  type Write,
} from "../../native/converge/comparison.ts";
import { EgressTables } from "../../native/converge/egress-tables.ts";
import { compareHostSettings, describeSetting } from "../../native/converge/host-settings.ts";
import { Ledger } from "../../native/converge/ledger.ts";
import { changeBetween } from "../../native/converge/plan-change.ts";
import { PolicyChains } from "../../native/converge/policy-chains.ts";
import { compareRouting, compareWithHeldRouting } from "../../native/converge/routing.ts";
import {
  emptyState,
  type HostSetting,
  type KernelState,
  type Routing,
  type Steering,
  type TunDevice,
} from "../../native/converge/state.ts";
import { compareTunDevices } from "../../native/converge/tun-devices.ts";
import { compareXfrmDevices } from "../../native/converge/xfrm-devices.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Claim } from "../../native/net/claim.ts";
import type { ForeignRule } from "../../native/net/foreign-rule.ts";
import type { Network } from "../../native/net/network.ts";
import { describeRoute } from "../../native/net/routing.ts";
import { withSharedAddresses, type SharedAddresses } from "../../native/net/shared-addresses.ts";
import { forgetUnansweredConnections } from "../../native/netlink/conntrack.ts";
import { listForeignRules } from "../../native/netlink/foreign-rules.ts";
import { readNetwork } from "../../native/netlink/network.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { listTable, type HeldTable } from "../../native/nftables/listing.ts";
import { Announcer } from "../../native/sockets/announce.ts";
import { Shaper, type QueueFindings } from "../../tc/shaper.ts";
import type { Tree } from "../../tc/tree.ts";
import { bounceRemovals } from "../ha/bounce.ts";
import { compareWithNoTiedTables } from "../ha/connections/tables.ts";
import { allWansIfb } from "../site/plan-shared-queues.ts";
import type { SitePlan } from "../site/plan.ts";
import { startingTable } from "../site/start-guard.ts";
import { stateSaved } from "../store/disk.ts";
import type { HostMemory } from "../store/memory.ts";
import type { StateFile } from "../store/state-file.ts";
import { FlowHashes } from "./flow-hashes.ts";
import { IfbSupport, kernelProbes } from "./ifb-support.ts";
import { SavedSysctls } from "./saved-sysctls.ts";

/** A pass's changes, in the groups whose order matters. */
export interface PassChanges {
  /** Devices, sysctls, routes and rules. They are added before the filter changes, and removed last. */
  devicesAndRouting: Comparison;
  chains: Comparison;
  queues: Comparison;
  forwarding: Comparison;
  problems: Problem[];
  /** What the kernel will hold afterwards. */
  target: Written;
  /** False if only what differs from the last plan has been compared. */
  isWhole: boolean;
}

/** A plan that the kernel has been brought to. */
interface Written {
  claim: Claim;
  plan: SitePlan;
  queues: QueueFindings;
}

/** The comparisons that can be narrowed to what has changed. */
interface Compared {
  devices: Comparison;
  /** `restoration` has the writes for the sysctls that are no longer wanted. */
  sysctls: Record<"settings" | "forwarding" | "restoration", Comparison>;
  routing: Comparison;
  chains: Comparison;
  queues: Comparison & QueueFindings;
  redirects: Comparison;
}

export interface PassResult {
  /** The plan's filter is in the kernel, so its tunnels may run. */
  guarded: boolean;
  forwarding: boolean;
  failures: string[];
}

/** `failure` completes the sentence "Could not …". */
export function kernelProblem(failure: string): Problem {
  return problem("kernel-refused", { object: "Kernel" }, `Could not ${failure}. It is tried again.`);
}

/** The one place that brings the kernel to a site's plan. */
export class SiteKernel {
  readonly socket = new NetlinkSocket(protocols.route);
  readonly egressTables = new EgressTables(this.socket);
  readonly shaper = new Shaper(this.socket, (ifb) => ifb === allWansIfb && this.egressTables.isHeld("ceilings"));
  readonly flowHashes = new FlowHashes();
  readonly ifbSupport = new IfbSupport(kernelProbes(this.socket));
  private readonly policies = new PolicyChains();
  private readonly announcer = new Announcer();
  private tunDevices: TunDevice[] = [];
  private trees: readonly Tree[] = [];
  /** Undefined before the first pass, and after one in which a write failed. */
  private written: Written | undefined;
  private mayHaveStartGuard = true;
  private readonly savedSysctls: SavedSysctls;
  private readonly ledger: Ledger;

  constructor(
    private readonly host: StateFile<HostMemory>,
    onRepair: (entry: PlanEntry) => void = () => undefined,
  ) {
    this.ledger = new Ledger(onRepair);
    this.savedSysctls = new SavedSysctls(host, this.socket);
  }

  /** `shared` are the addresses of `ha.addresses`. */
  network(shared?: SharedAddresses): Network {
    return withSharedAddresses(readNetwork(this.socket), shared);
  }

  foreignRules(claim: Claim): ForeignRule[] {
    return listForeignRules(this.socket, claim, this.host.value.claim);
  }

  /** Whether the tunnel devices are as the last pass planned them. */
  hasTunnelDevices(network: Network): boolean {
    return compareTunDevices(this.socket, network, this.tunDevices).entries.every(({ action }) => action === "keep");
  }

  /** Returns the writes that let traffic pass the IFBs that are missing or down, or undefined if none is. */
  bypassBrokenIfbs(network: Network): Write[] | undefined {
    const writes = this.shaper.bypassBrokenIfbs(network);
    if (!writes || network.ifbs?.get(allWansIfb)?.up) return writes;
    return [...this.egressTables.withdraw("ceilings"), ...writes];
  }

  listTable(claim: Claim): HeldTable | undefined {
    return this.policies.list(claim.nftTable);
  }

  /** Reads what the kernel holds, and returns the writes that would bring it to the plan. It writes nothing. */
  comparePlan(claim: Claim, network: Network, held: HeldTable | undefined, plan: SitePlan): PassChanges {
    const { state, trees } = plan;
    const compared = {
      devices: this.compareDevices(network, state),
      sysctls: this.compareSysctls(network, plan),
      routing: compareRouting(this.socket, claim, network, state, "pass"),
      chains: compareTable(claim.nftTable, state, held),
      queues: this.shaper.compare(network, trees),
      redirects: this.egressTables.compare(network, plan.egressTables),
    };
    return { ...this.inOrder(claim, plan, compared), isWhole: true };
  }

  /** Whether `compareChange` may be used: the last pass has written all of its plan, under this claim. */
  knowsState(claim: Claim): boolean {
    return isSameData(claim, this.written?.claim);
  }

  /**
   * Returns the writes that lead from the last pass's plan to this one. It looks only at the fragments that differ, and
   * trusts that nobody else has touched the kernel.
   */
  compareChange(network: Network, plan: SitePlan): PassChanges {
    if (!this.written) throw new Error("there is no plan to compare with");
    const { claim, plan: last, queues } = this.written;
    const { state, forwarding } = plan;
    const { before, after } = changeBetween(last.state, state);
    const hasSameDevices = isSameData(
      [last.state.tunDevices, last.state.xfrmDevices],
      [state.tunDevices, state.xfrmDevices],
    );
    const hasSameSysctls = isSameData([last.state.settings, last.forwarding], [state.settings, forwarding]);
    const hasSameRedirects = hasSameDevices && isSameData(last.egressTables, plan.egressTables);
    const untouched = { settings: nothingCompared, forwarding: nothingCompared, restoration: nothingCompared };
    this.policies.keepOnly(last.state.chains);
    const compared = {
      devices: hasSameDevices ? nothingCompared : this.compareDevices(network, state),
      sysctls: hasSameSysctls ? untouched : this.compareSysctls(network, plan, last),
      routing: compareWithHeldRouting(this.socket, claim, after, before),
      chains: compareTablePart(claim.nftTable, before, after),
      queues: this.shaper.compareChange(network, { ...queues, trees: last.trees }, plan.trees),
      redirects: hasSameRedirects
        ? nothingCompared
        : this.egressTables.compareChange(network, last.egressTables, plan.egressTables),
    };
    return { ...this.inOrder(claim, plan, compared), isWhole: false };
  }

  /**
   * Writes the changes in the order that keeps the site closed: devices and routing, the filter, queues, forwarding,
   * removals. If the filter is refused, nothing after it is written. `onGuarded` is called as soon as the new filter
   * is in the kernel.
   */
  async apply(
    { devicesAndRouting, chains, queues, forwarding, target, isWhole }: PassChanges,
    onGuarded: () => void,
  ): Promise<PassResult> {
    this.written = undefined;
    this.tunDevices = target.plan.state.tunDevices;
    this.ledger.restate(this.shaper.takeRateChanges(this.trees));
    this.trees = target.plan.trees;
    const { entries } = combine(devicesAndRouting, chains, queues, forwarding);
    if (isWhole) this.ledger.open(entries);
    else this.ledger.openPart(entries);
    const run = (writes: Write[]): Promise<string[]> => runWrites(this.ledger.booking(writes));
    const early = await run(devicesAndRouting.puts);
    const unguarded = await run(chains.puts);
    // If the new filter was refused, the old one is still in place, and all that it guards must stay.
    if (unguarded.length > 0) return { guarded: false, forwarding: false, failures: [...early, ...unguarded] };
    onGuarded();
    const wasMissing = isWhole && chains.entries.every(({ action }) => action === "add");
    if (wasMissing || chains.entries.some((entry) => this.ledger.isRepair(entry)))
      early.push(...(await runWrites([forgetUnansweredConnections])));
    const shaping = await run([...queues.puts, ...queues.removals]);
    const unforwarded = await run([...forwarding.puts, () => this.deleteStartGuard()]);
    if (unforwarded.length === 0) this.announcer.follow(target.plan.announced);
    const late = await run(devicesAndRouting.removals);
    const failures = [...early, ...shaping, ...unforwarded, ...late];
    if (failures.length === 0) this.written = target;
    return { guarded: true, forwarding: unforwarded.length === 0, failures };
  }

  /**
   * Returns the writes that bring the kernel to a steering plan. Its `lateRoutes` are written after the policies. With
   * `written`, the plan is a part that takes the place of those routes and rules, and the kernel is not read.
   */
  compareSteering(
    claim: Claim,
    network: Network,
    steering: Steering,
    written?: Routing,
  ): { routing: Comparison; policies: Comparison } {
    const routing = written
      ? compareWithHeldRouting(this.socket, claim, steering, written)
      : compareRouting(this.socket, claim, network, steering, "steering");
    const policies = this.policies.compare(claim.nftTable, steering.policies);
    const described = steering.lateRoutes.map(describeRoute);
    const late = routing.puts.filter(({ entries = [] }) =>
      entries.some(({ desired = "" }) => described.includes(desired)),
    );
    return {
      routing: { ...routing, puts: routing.puts.filter((put) => !late.includes(put)) },
      policies: { ...policies, puts: [...policies.puts, ...late] },
    };
  }

  /**
   * Removes what is left under the previous claim, if it differs, and then stores the new one. Returns the failures.
   */
  async adoptClaim(claim: Claim): Promise<string[]> {
    const previous = this.host.value.claim ?? claim;
    const leftovers = combine(
      ...(previous.routeProtocol === claim.routeProtocol
        ? []
        : [compareRouting(this.socket, previous, this.network(), emptyState, "both")]),
      ...(previous.nftTable === claim.nftTable
        ? []
        : [compareWithNoTable(previous.nftTable, listTable(previous.nftTable))]),
    );
    const failures = await runWrites(leftovers.removals);
    if (failures.length === 0) this.host.save({ ...this.host.value, claim });
    return failures;
  }

  /**
   * Returns the writes that remove all that is ours, for `cleanup`. The puts restore the host's sysctls and must run
   * first, so that nothing is forwarded once the guards are gone.
   */
  compareWithNothing(claim: Claim): Comparison {
    const table = compareWithNoTable(claim.nftTable, listTable(claim.nftTable));
    const network = this.network();
    return combine(
      this.savedSysctls.compareAll(network),
      compareRouting(this.socket, claim, network, emptyState, "both"),
      this.egressTables.compare(network, []),
      this.shaper.compare(network, []),
      this.compareDevices(network, emptyState),
      table,
      compareWithNoTable(startingTable, listTable(startingTable)),
      { ...nothingCompared, removals: bounceRemovals() },
      compareWithNoTiedTables(),
    );
  }

  private compareDevices(network: Network, { tunDevices, xfrmDevices }: KernelState): Comparison {
    return combine(
      compareTunDevices(this.socket, network, tunDevices),
      compareXfrmDevices(this.socket, network, xfrmDevices),
    );
  }

  private compareSysctls(network: Network, { state, forwarding }: SitePlan, last?: SitePlan): Compared["sysctls"] {
    // Store the old value before changing it, or a crash in between would lose what `cleanup` restores.
    const remember = async (previous: HostSetting): Promise<void> => {
      this.savedSysctls.remember(previous);
      await stateSaved();
    };
    const former = last ? [...last.state.settings, ...last.forwarding].map(describeSetting) : [];
    return {
      settings: combine(dropped("sysctl", former), compareHostSettings(this.socket, network, state.settings, remember)),
      forwarding: compareHostSettings(this.socket, network, forwarding, remember),
      restoration: this.savedSysctls.compareUnwanted(network, [...state.settings, ...forwarding]),
    };
  }

  private inOrder(claim: Claim, plan: SitePlan, compared: Compared): Omit<PassChanges, "isWhole"> {
    const { devices, sysctls, routing, chains, redirects } = compared;
    const { settings, forwarding, restoration } = sysctls;
    const { problems, isComplete, ...queues } = compared.queues;
    return {
      // Devices are removed before routing rules. A tunnel delivers packets until its device is gone, so its rules must
      // outlast it.
      devicesAndRouting: {
        entries: combine(devices, settings, routing, restoration).entries,
        puts: combine(devices, settings, routing).puts,
        removals: [...devices.removals, ...routing.removals, ...restoration.puts],
      },
      chains,
      // A redirect is made after its IFB, and removed before it.
      queues: { ...combine(queues, redirects), removals: [...redirects.removals, ...queues.removals] },
      forwarding,
      problems,
      target: { claim, plan, queues: { problems, isComplete } },
    };
  }

  /** Deletes the filter that was in place from the boot, or the pod's start, until now. */
  private async deleteStartGuard(): Promise<void> {
    if (!this.mayHaveStartGuard) return;
    for (const removal of compareWithNoTable(startingTable, listTable(startingTable)).removals) await removal();
    this.mayHaveStartGuard = false;
  }
}
