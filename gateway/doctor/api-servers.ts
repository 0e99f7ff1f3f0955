import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { clustersServed } from "../hub/hub-source.ts";
import { clusterOfCredentials, registrationProblems } from "../hub/registration.ts";
import { ApiError } from "../kube/api.ts";
import { hubCredentials, type ApiServers } from "./api-connections.ts";
import type { DaemonFlags, DoctorContext } from "./context.ts";
import { findingsOf, fromProblem, listed, Skip, type Finding, type Findings } from "./finding.ts";
import { hubLeftovers, readProject } from "./hub-leftovers.ts";
import { operatorLeftovers, type Membership } from "./operator-leftovers.ts";
import { grants, missingPermissions, servedResources, type Grant, type Permission } from "./permissions.ts";
import { sdewanLeftovers } from "./sdewan-leftovers.ts";
import { checkTunnelServices } from "./tunnel-services.ts";

/**
 * Limits for clock skew. Above `warning` a heartbeat on the hub may look stale, and above `error` a new certificate not
 * yet valid.
 */
const skewMs = { warning: 60_000, error: 300_000 } as const;

/** Each costs about twenty requests. A write that is refused in another is a problem of the daemon's. */
const mostNamespacesChecked = 5;

function describeFailure({ error }: Findings, { origin, failure }: { origin?: string; failure: Failure }): Finding {
  if (!origin || !(failure instanceof ApiError))
    return error(
      `The credentials cannot be read: ${failure.message}`,
      "Check the flag's path, and the Secret that is mounted there.",
    );
  if ([401, 403].includes(failure.status))
    return error(
      `${origin} does not accept the credentials.`,
      "Renew the token or the certificate. The daemon reads them again by itself.",
    );
  const message = `${origin} cannot be used: ${failure.message}.`;
  if (/not yet valid|has expired/.test(failure.message))
    return error(
      message,
      `Check this host's clock, which says ${new Date().toISOString()}, and the server's certificate.`,
    );
  if (/certificate/.test(failure.message))
    return error(message, "Give the credentials the server's own CA, and an address that its certificate names.");
  return error(message, "Check the address, DNS, and the route and firewalls on the way. Tunnels go on meanwhile.");
}

function describePermissions(refused: readonly Permission[]): string {
  const objectOf = ({ resource, group, name }: Permission): string =>
    `${resource.replace(/^[^/]+/, (plural) => (group ? `${plural}.${group}` : plural))}${name ? ` named ${name}` : ""}`;
  return listed(
    distinct(refused.map(objectOf)).map((object) => {
      const verbs = refused.filter((one) => objectOf(one) === object).map(({ verb }) => verb);
      return `${verbs.join("/")} ${object}`;
    }),
  );
}

function describeRefusals(found: Findings, origin: string, refused: readonly Permission[]): Finding[] {
  if (refused.length === 0) return [found.ok(`${origin} answers, and allows all that the daemon asks for.`)];
  return distinct(refused.map(({ namespace }) => namespace)).map((namespace) => {
    const own = refused.filter((one) => one.namespace === namespace);
    const fault = own.every(({ optional }) => optional) ? found.warning : found.error;
    return fault(
      `The account may not ${describePermissions(own)}${namespace ? ` in ${namespace}` : ""}.`,
      `Add that to its ${namespace ? "Role in that namespace" : "ClusterRole"}. deploy/rbac.yaml has the rules.`,
    );
  });
}

function issuedTo(flags: DaemonFlags): string | undefined {
  const credentials = hubCredentials(flags);
  return credentials && clusterOfCredentials(credentials, flags.hubKubeconfig ? undefined : flags.hubCredentials);
}

/**
 * Reads the hub's project once, for both the hub check and the cluster check. Undefined if no hub answers, or if the
 * namespace or the cluster's name is unknown.
 */
export async function membershipOf(
  { flags, status }: DoctorContext,
  servers: ApiServers,
): Promise<Membership | undefined> {
  const hub = await servers.hub;
  if (!hub || "failure" in hub) return undefined;
  const namespace = flags.hubNamespace ?? hub.namespace;
  const cluster = flags.cluster ?? (status?.cluster || issuedTo(flags));
  try {
    if (!namespace || !cluster) return undefined;
    const project = await readProject(hub.api, namespace);
    const isKnown = project.cluster?.some(({ metadata }) => metadata.name === cluster) ?? false;
    return { cluster, project, isConfirmed: isKnown && (issuedTo(flags) ?? cluster) === cluster };
  } catch (error) {
    if (error instanceof Failure) return undefined;
    throw error;
  }
}

function checkProject(
  { flags, status }: DoctorContext,
  namespace: string,
  { cluster, project, isConfirmed }: Membership,
): Finding[] {
  const registration = {
    cluster,
    namespace,
    clusters: project.cluster,
    served: clustersServed(project, cluster),
    issuedTo: issuedTo(flags),
  };
  // A running daemon already reports these as its own problems.
  const problems = status?.cluster === cluster ? [] : registrationProblems(registration);
  return [
    ...problems.map((one): Finding => ({ ...fromProblem(one), check: "hub" })),
    ...hubLeftovers(project, isConfirmed ? cluster : undefined, Date.now()),
  ];
}

/**
 * Checks the hub's credentials, CRDs and permissions, this cluster's registration, and what upstream's operator left
 * there.
 */
export async function checkHub(
  context: DoctorContext,
  servers: ApiServers,
  pendingMembership: Promise<Membership | undefined>,
): Promise<Finding[]> {
  const found = findingsOf("hub");
  const hub = await servers.hub;
  if (!hub) throw new Skip("Neither --hub-credentials nor --hub-kubeconfig is given.");
  if ("failure" in hub) return [describeFailure(found, hub)];
  const namespace = context.flags.hubNamespace ?? hub.namespace;
  if (!namespace) return [found.error("The credentials name no namespace.", "Give --hub-namespace the project's.")];
  if (!(await servedResources(hub.api, "worker.kubeslice.io")).includes("workerslicegateways"))
    return [
      found.error(
        `${hub.origin} has no WorkerSliceGateway CRD.`,
        "Check that it is the hub. Without KubeSlice's controller, apply deploy/crds.",
      ),
    ];
  const [refused, membership] = await Promise.all([
    missingPermissions(hub.api, grants.hub, namespace),
    pendingMembership,
  ]);
  return [
    ...describeRefusals(found, hub.origin, refused),
    ...(membership ? checkProject(context, namespace, membership) : []),
  ];
}

/** Checks this cluster's credentials and permissions, the tunnels' Services, and what upstream's operator left here. */
export async function checkCluster(
  context: DoctorContext,
  servers: ApiServers,
  pendingMembership: Promise<Membership | undefined>,
): Promise<Finding[]> {
  const { status } = context;
  const { stateSecret } = context.flags;
  const found = findingsOf("cluster");
  const cluster = await servers.cluster;
  if (!cluster) throw new Skip("There is no service account, and no --kubeconfig is given.");
  if ("failure" in cluster) return [describeFailure(found, cluster)];
  const { api, origin, namespace = "default" } = cluster;
  const state: Grant[] = stateSecret
    ? [{ group: "", resources: ["secrets"], verbs: ["patch"], name: stateSecret }]
    : [];
  const refused = await Promise.all([
    missingPermissions(api, grants.clusterWide),
    missingPermissions(api, [...grants.ownNamespace, ...state], namespace),
    ...(status?.slices.flatMap(({ namespaces }) => namespaces) ?? [])
      .slice(0, mostNamespacesChecked)
      .map((name) => missingPermissions(api, grants.sliceNamespace, name)),
  ]);
  return [
    ...describeRefusals(found, origin, refused.flat()),
    ...(await checkTunnelServices(context, api, namespace)),
    ...(await operatorLeftovers(api, namespace, await pendingMembership)),
    ...(await sdewanLeftovers(api)),
  ];
}

function describeSpan(ms: number): string {
  const units = [
    [86_400_000, "days"],
    [3_600_000, "hours"],
    [60_000, "minutes"],
  ] as const;
  const [size, unit] = units.find(([one]) => ms >= 2 * one) ?? [1000, "s"];
  return `${Math.round(ms / size)} ${unit}`;
}

/** Compares this host's clock with an API server's `Date` header. */
export async function checkClock(servers: ApiServers): Promise<Finding[]> {
  const found = findingsOf("clock");
  const connections = await Promise.all([servers.hub, servers.cluster].filter((server) => server !== undefined));
  // The hub first: this cluster's API server may well share this host's clock.
  const reference = connections.find((one) => "api" in one && one.aheadMs !== undefined);
  if (!reference || !("api" in reference))
    throw new Skip(`No API server tells the time to compare with. Here it is ${new Date().toISOString()}.`);
  const { origin, aheadMs = 0 } = reference;
  const offMs = Math.abs(aheadMs);
  if (offMs < skewMs.warning) return [found.ok(`It agrees with that of ${origin}.`)];
  const message = `It is ${describeSpan(offMs)} ${aheadMs > 0 ? "ahead of" : "behind"} that of ${origin}.`;
  const remedy = "Certificates and heartbeats are judged by it. Turn on NTP on the host whose time is wrong:";
  return [(offMs < skewMs.error ? found.warning : found.error)(message, remedy, ["timedatectl set-ntp true"])];
}
