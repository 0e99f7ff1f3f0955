import { noIpsecFacts, type InnerRoute, type IpsecFacts } from "../../cnf/ipsec/model.ts";
import type { WanHealth } from "../../cnf/routing/policy.ts";
import { ResultCache } from "../../native/collections/incremental.ts";
import { Failure } from "../../native/errors/failure.ts";
import type { Allocations } from "../../native/net/allocator.ts";
import type { ForeignRule } from "../../native/net/foreign-rule.ts";
import type { Network } from "../../native/net/network.ts";
import { planSite, type Findings, type SitePlan } from "../site/plan.ts";
import { resolveSite, type Site, type SiteOptions } from "../site/site.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { Store } from "../store/store.ts";
import { findEspPlace } from "./esp-place.ts";
import { listInnerRoutes } from "./inner-routes.ts";
import type { SiteKernel } from "./kernel.ts";
import { recoverFromKernel } from "./recovery.ts";

/** What the daemon's loops share: the inputs, the network, and the site at each stage of a pass. */
export class SiteState {
  /** The last inputs that could be read whole. */
  inputs: Inputs;
  /** As last read from the kernel. */
  network: Network;
  /** Made from the inputs when a pass begins. */
  resolved: Site;
  /** The last site whose filter is in the kernel. It lags behind `resolved` during a pass, and while nft fails. */
  applied: Site | undefined;
  /**
   * What the status describes. A pass's site comes here once its filter is in the kernel, or once the pass has failed.
   * Any earlier, the status would lack a gateway that still carries traffic.
   */
  shown: Site;
  /** The inputs and the site of the last finished pass. Reports describe these, and not inputs that have come since. */
  finished: { inputs: Inputs; site: Site } | undefined;
  /** On a standby: the active gateway's numbers, which go before its own. */
  partnerNumbers: Allocations = {};
  /** What strongSwan has now. A change needs a pass. */
  ipsecFacts: IpsecFacts = noIpsecFacts;
  private cache = new ResultCache();
  private foreignRules: ForeignRule[] | undefined;
  /** They are read again whenever the network has been. */
  private innerRoutes: { network: Network; routes: InnerRoute[] } | undefined;

  /** Throws a Failure if the first inputs are incomplete, as there is no earlier version to run on. */
  constructor(
    firstInputs: Inputs,
    private readonly options: SiteOptions,
    private readonly store: Store,
    private readonly kernel: SiteKernel,
  ) {
    if (!firstInputs.complete) throw new Failure(firstInputs.problems.map(({ message }) => message).join("\n"));
    this.inputs = firstInputs;
    this.network = kernel.network(firstInputs.settings.ha?.addresses);
    this.resolved = this.resolve();
    this.shown = this.resolved;
  }

  /** Takes new inputs, or only the problems of incomplete ones. Returns whether anything is new. */
  accept(inputs: Inputs): boolean {
    if (inputs === this.inputs) return false;
    this.inputs = inputs.complete ? inputs : { ...this.inputs, problems: inputs.problems };
    return true;
  }

  readNetwork(): Network {
    this.network = this.kernel.network(this.inputs.settings.ha?.addresses);
    return this.network;
  }

  /** For an audit: the next `resolve` and `plan` reuse nothing, and other programs' rules are read again. */
  forgetResults(): void {
    this.cache = new ResultCache();
    this.foreignRules = undefined;
  }

  /** Makes `resolved` anew from the inputs and the network. It writes nothing. */
  resolve(): Site {
    const { inputs, network, kernel } = this;
    const { site, host, names } = this.store;
    this.foreignRules ??= kernel.foreignRules(inputs.claim);
    this.ipsecFacts = { ...this.ipsecFacts, esp: this.ipsecFacts.esp ?? findEspPlace(inputs, kernel.socket) };
    if (this.ipsecFacts.esp && this.innerRoutes?.network !== network)
      this.innerRoutes = { network, routes: listInnerRoutes(kernel.socket, network) };
    const { foreignRules, ipsecFacts: ipsec, innerRoutes } = this;
    const options = { ...this.options, names: names.value, foreignRules, ipsec, innerRoutes: innerRoutes?.routes };
    // No stored claim means that `cleanup` has run. The host may have been reconfigured since, so forget how it
    // forwarded.
    const stored = host.value.claim ? site.value : { ...site.value, othersModes: {}, defaultsOnWans: [] };
    const own = this.applied
      ? site.value
      : recoverFromKernel(stored, kernel.socket, host.value.claim ?? inputs.claim, network);
    const memory = { ...own, allocations: { ...own.allocations, ...this.partnerNumbers } };
    this.resolved = this.cache.during(() => resolveSite(inputs, options, network, memory, Date.now()));
    return this.resolved;
  }

  plan(site: Site, network: Network, health: WanHealth, findings?: Findings): SitePlan {
    return this.cache.during(() => planSite(site, network, health, findings));
  }
}
