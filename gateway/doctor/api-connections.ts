import { rankWans } from "../../cnf/routing/policy.ts";
import { addressesOf } from "../../cnf/routing/wans.ts";
import { Failure } from "../../native/errors/failure.ts";
import { defaultEgress, type Egress } from "../../native/sockets/lookup.ts";
import { healthOf } from "../daemon/health.ts";
import { KubeApi } from "../kube/api.ts";
import {
  fromHubSecret,
  fromKubeconfig,
  fromServiceAccount,
  namespaceOf,
  type Credentials,
} from "../kube/credentials.ts";
import { findServiceAccount } from "../kube/service-account.ts";
import type { DaemonFlags, DoctorContext } from "./context.ts";

/**
 * The result of a first request to an API server: a working client, or the failure. `aheadMs` is how far this host's
 * clock is ahead of the server's.
 */
export type ApiConnection =
  { api: KubeApi; origin: string; namespace?: string; aheadMs?: number } | { origin?: string; failure: Failure };

/** Undefined for a server that no flag names. */
export type ApiServers = Record<"hub" | "cluster", Promise<ApiConnection> | undefined>;

export function hubCredentials({ hubKubeconfig, hubCredentials: folder }: DaemonFlags): Credentials | undefined {
  if (hubKubeconfig) return fromKubeconfig(hubKubeconfig);
  return folder ? fromHubSecret(folder) : undefined;
}

function clusterCredentials({ kubeconfig }: DaemonFlags): Credentials | undefined {
  if (kubeconfig) return fromKubeconfig(kubeconfig);
  const account = findServiceAccount();
  return account && fromServiceAccount(account.host, account.port, account.folder);
}

/** The source address and name servers that the daemon would use to reach the hub. */
function hubEgress({ inputs, site, status, kernel }: DoctorContext): Egress {
  if (!inputs?.settings.hubOverWans || !site || !kernel) return defaultEgress;
  const { network } = kernel;
  const ranked = rankWans(site.multiWan, 4, healthOf(undefined, network));
  const isOffline = (name: string): boolean =>
    status?.wans.some((wan) => wan.name === name && wan.state !== "online") ?? false;
  const wan = ranked.find(({ name }) => !isOffline(name)) ?? ranked[0];
  const [localAddress] = wan ? addressesOf(wan, network) : [];
  return { localAddress, nameservers: inputs.settings.nameservers };
}

async function connect(name: string, credentials: Credentials, egress: Egress): Promise<ApiConnection> {
  let origin: string | undefined;
  try {
    const config = credentials();
    // The whole URL may hold a password.
    origin = new URL(config.getCurrentCluster()?.server ?? "").origin;
    const api = new KubeApi(name, credentials);
    api.setEgress(egress);
    const dateMs = await api.dateMs();
    return { api, origin, namespace: namespaceOf(config), aheadMs: dateMs && Date.now() - dateMs };
  } catch (failure) {
    if (failure instanceof Failure) return { origin, failure };
    throw failure;
  }
}

/** Starts connecting to the hub and to this cluster's API server, where there are credentials for them. */
export function connectServers(context: DoctorContext): ApiServers {
  const hub = hubCredentials(context.flags);
  const cluster = clusterCredentials(context.flags);
  return {
    hub: hub && connect("Hub", hub, hubEgress(context)),
    cluster: cluster && connect("LocalCluster", cluster, defaultEgress),
  };
}
