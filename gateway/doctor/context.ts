import { existsSync } from "node:fs";
import { Failure } from "../../native/errors/failure.ts";
import { defaultClaim, type Claim } from "../../native/net/claim.ts";
import type { Network } from "../../native/net/network.ts";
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

/** Those of the daemon's flags that say what it reads. */
export interface Given extends InputPaths, SiteOptions, ApiFlags {
  stateDir: string;
  stateSecret?: string;
  tokenFile?: string;
  url?: string;
}

export interface Kernel {
  socket: NetlinkSocket;
  network: Network;
}

/** All that the checks start from. Making it writes nothing. */
export interface DoctorContext {
  given: Given;
  /** The daemon's, or why there is none. */
  status?: Status;
  silence?: Failure;
  /** A daemon runs in this network namespace, whether it answers or not. */
  runsHere: boolean;
  prerequisites: Prerequisite[];
  kernel?: Kernel;
  store: Store;
  claim: Claim;
  /** Absent if no input is named, and the site also if one cannot be read. */
  inputs?: Inputs;
  site?: Site;
}

function openKernel(): Kernel | undefined {
  try {
    const socket = new NetlinkSocket(protocols.route);
    return { socket, network: readNetwork(socket) };
  } catch (error) {
    if (error instanceof Failure) return undefined;
    throw error;
  }
}

export async function observe(given: Given, answer: Status | Failure): Promise<DoctorContext> {
  const status = answer instanceof Failure ? undefined : answer;
  const [store, kernel] = [new Store(given.stateDir), openKernel()];
  const { config, annotations, mwan3, resources, hubKubeconfig, hubCredentials, kubeconfig } = given;
  const named = config ?? annotations ?? mwan3 ?? resources ?? hubKubeconfig ?? hubCredentials ?? kubeconfig;
  const hasInputs = named !== undefined || existsSync(defaultAnnotationsFile);
  const inputs = hasInputs
    ? new InputFiles(given, store.sources.value, [storedSource(store.sources.value)]).read()
    : undefined;
  const claim = inputs?.claim ?? store.host.value.claim ?? defaultClaim;
  const options = {
    ...given,
    cluster: given.cluster ?? (status?.cluster || undefined),
    names: store.names.value,
    foreignRules: kernel && inputs && listForeignRules(kernel.socket, claim, store.host.value.claim),
  };
  const network = kernel?.network ?? { devices: new Map(), defaultRoutes: [] };
  return {
    given,
    status,
    silence: answer instanceof Failure ? answer : undefined,
    runsHere: isNamespaceLocked(),
    prerequisites: await surveyPrerequisites(),
    kernel,
    store,
    claim,
    inputs,
    site: inputs?.complete ? resolveSite(inputs, options, network, store.site.value, Date.now()) : undefined,
  };
}

/** As through a port-forward: the daemon that answers is not in this namespace, whose kernel says nothing of it. */
export function requireDaemonsHost({ status, runsHere }: DoctorContext): void {
  if (status && !runsHere) throw new Skip("The daemon runs on another host or in a pod. Run this there.");
}

/** `needed` are names of prerequisites. */
export function kernelOf(context: DoctorContext, ...needed: string[]): Kernel {
  requireDaemonsHost(context);
  const lacking = context.prerequisites
    .filter(({ name, lack }) => lack && needed.includes(name))
    .map(({ name }) => name);
  if (!context.kernel) throw new Skip("It needs the addon.");
  if (lacking.length > 0) throw new Skip(`It needs ${lacking.join(" and ")}.`);
  return context.kernel;
}

export function siteOf({ site, inputs }: DoctorContext): Site {
  if (site) return site;
  throw new Skip(
    inputs ? "The inputs cannot be read." : "It needs a daemon that answers, or the daemon's input flags.",
  );
}
