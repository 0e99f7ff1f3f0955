import { existsSync } from "node:fs";
import { Failure } from "../../native/errors/failure.ts";
import { defaultClaim, type Claim } from "../../native/net/claim.ts";
import type { Network } from "../../native/net/network.ts";
import { withSharedAddresses, type SharedAddresses } from "../../native/net/shared-addresses.ts";
import { listForeignRules } from "../../native/netlink/foreign-rules.ts";
import { readNetwork } from "../../native/netlink/network.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { isNamespaceLocked } from "../../native/sockets/lock-holder.ts";
import type { ApiFlags } from "../daemon/api-clients.ts";
import { surveyPrerequisites, type Prerequisite } from "../daemon/prerequisites.ts";
import { resolveSite, type Site, type SiteOptions } from "../site/site.ts";
import { defaultAnnotationsFile, InputFiles, type InputPaths, type Inputs } from "../sources/inputs.ts";
import { storedSource } from "../sources/stored.ts";
import type { Status } from "../status/types.ts";
import { Store } from "../store/store.ts";
import { Skip } from "./finding.ts";

/** The daemon's flags that name its inputs, its state and its REST address. */
export interface DaemonFlags extends InputPaths, SiteOptions, ApiFlags {
  stateDir: string;
  stateSecret?: string;
  tokenFile?: string;
  url?: string;
}

export interface Kernel {
  socket: NetlinkSocket;
  network: Network;
}

/** What every check starts from. */
export interface DoctorContext {
  flags: DaemonFlags;
  /** The daemon's status, if it answered. */
  status?: Status;
  /** Why there is no status. */
  statusFailure?: Failure;
  /** A daemon runs in this network namespace, whether it answers or not. */
  runsHere: boolean;
  prerequisites: Prerequisite[];
  kernel?: Kernel;
  store: Store;
  claim: Claim;
  /** Both are absent if no input is named. `site` is also absent if an input cannot be read. */
  inputs?: Inputs;
  site?: Site;
}

function openKernel(shared: SharedAddresses | undefined): Kernel | undefined {
  try {
    const socket = new NetlinkSocket(protocols.route);
    return { socket, network: withSharedAddresses(readNetwork(socket), shared) };
  } catch (error) {
    if (error instanceof Failure) return undefined;
    throw error;
  }
}

/**
 * Reads the inputs, the state directory and the kernel, and writes nothing. `answer` is the daemon's status, or why it
 * gave none.
 */
export async function readContext(flags: DaemonFlags, answer: Status | Failure): Promise<DoctorContext> {
  const status = answer instanceof Failure ? undefined : answer;
  const store = new Store(flags.stateDir);
  const { config, annotations, mwan3, resources, hubKubeconfig, hubCredentials, kubeconfig } = flags;
  const named = config ?? annotations ?? mwan3 ?? resources ?? hubKubeconfig ?? hubCredentials ?? kubeconfig;
  const hasInputs = named !== undefined || existsSync(defaultAnnotationsFile);
  const inputs = hasInputs
    ? new InputFiles(flags, store.sources.value, [storedSource(store.sources.value)]).read()
    : undefined;
  const kernel = openKernel(inputs?.settings.ha?.addresses);
  const claim = inputs?.claim ?? store.host.value.claim ?? defaultClaim;
  const options = {
    ...flags,
    cluster: flags.cluster ?? (status?.cluster || undefined),
    names: store.names.value,
    foreignRules: kernel && inputs && listForeignRules(kernel.socket, claim, store.host.value.claim),
  };
  const network = kernel?.network ?? { devices: new Map(), defaultRoutes: [] };
  return {
    flags,
    status,
    statusFailure: answer instanceof Failure ? answer : undefined,
    runsHere: isNamespaceLocked(),
    prerequisites: await surveyPrerequisites(),
    kernel,
    store,
    claim,
    inputs,
    site: inputs?.complete ? resolveSite(inputs, options, network, store.site.value, Date.now()) : undefined,
  };
}

/**
 * Throws Skip if the daemon that answered runs in another network namespace, as through a port-forward. The kernel here
 * says nothing about that daemon.
 */
export function requireDaemonsHost({ status, runsHere }: DoctorContext): void {
  if (status && !runsHere) throw new Skip("The daemon runs on another host or in a pod. Run this there.");
}

/**
 * Access to the kernel. Throws Skip if the daemon runs elsewhere, or if the addon or one of the `needed` prerequisites
 * is missing.
 */
export function kernelOf(context: DoctorContext, ...needed: string[]): Kernel {
  requireDaemonsHost(context);
  const lacking = context.prerequisites
    .filter(({ name, lack }) => lack && needed.includes(name))
    .map(({ name }) => name);
  if (!context.kernel) throw new Skip("It needs the addon.");
  if (lacking.length > 0) throw new Skip(`It needs ${lacking.join(" and ")}.`);
  return context.kernel;
}

/** The site that the inputs describe. Throws Skip if there is none. */
export function siteOf({ site, inputs }: DoctorContext): Site {
  if (site) return site;
  throw new Skip(
    inputs ? "The inputs cannot be read." : "It needs a daemon that answers, or the daemon's input flags.",
  );
}
