import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { clustersServed } from "../hub/hub-source.ts";
import { clusterOfCredentials, registrationProblems } from "../hub/registration.ts";
import { ApiError } from "../kube/api.ts";
import { hubCredentials, type Servers } from "./contact.ts";
import type { Given, DoctorContext } from "./context.ts";
import { findingsOf, fromProblem, listed, Skip, type Finding, type Findings } from "./finding.ts";
import { hubLeftovers, readProject } from "./hub-leftovers.ts";
import { operatorLeftovers, type Membership } from "./operator-leftovers.ts";
import { grants, refusedOf, servedResources, type Grant, type Permission } from "./permissions.ts";

/** Beyond the first a heartbeat on the hub may read as stale, and beyond the second a new certificate as not yet valid. */
const skewMs = { warning: 60_000, error: 300_000 } as const;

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

function issuedTo(given: Given): string | undefined {
  const credentials = hubCredentials(given);
  return credentials && clusterOfCredentials(credentials, given.hubKubeconfig ? undefined : given.hubCredentials);
}

/** Reads the project once, for both checks. Undefined if there is no hub that answers, which its check says. */
export async function membershipOf(
  { given, status }: DoctorContext,
  servers: Servers,
): Promise<Membership | undefined> {
  const hub = await servers.hub;
  if (!hub || "failure" in hub) return undefined;
  const namespace = given.hubNamespace ?? hub.namespace;
  const cluster = given.cluster ?? (status?.cluster || issuedTo(given));
  try {
    if (!namespace || !cluster) return undefined;
    const project = await readProject(hub.api, namespace);
    const isKnown = project.cluster?.some(({ metadata }) => metadata.name === cluster) ?? false;
    return { cluster, project, isConfirmed: isKnown && (issuedTo(given) ?? cluster) === cluster };
  } catch (error) {
    if (error instanceof Failure) return undefined;
    throw error;
  }
}

function checkProject(
  { given, status }: DoctorContext,
  namespace: string,
  { cluster, project, isConfirmed }: Membership,
): Finding[] {
  const registry = {
    cluster,
    namespace,
    clusters: project.cluster,
    served: clustersServed(project, cluster),
    issuedTo: issuedTo(given),
  };
  // A daemon has these among its problems.
  const problems = status?.cluster === cluster ? [] : registrationProblems(registry);
  return [
    ...problems.map((one): Finding => ({ ...fromProblem(one), check: "hub" })),
    ...hubLeftovers(project, isConfirmed ? cluster : undefined, Date.now()),
  ];
}

export async function checkHub(
  context: DoctorContext,
  servers: Servers,
  joined: Promise<Membership | undefined>,
): Promise<Finding[]> {
  const found = findingsOf("hub");
  const hub = await servers.hub;
  if (!hub) throw new Skip("Neither --hub-credentials nor --hub-kubeconfig is given.");
  if ("failure" in hub) return [describeFailure(found, hub)];
  const namespace = context.given.hubNamespace ?? hub.namespace;
  if (!namespace) return [found.error("The credentials name no namespace.", "Give --hub-namespace the project's.")];
  if (!(await servedResources(hub.api, "worker.kubeslice.io")).includes("workerslicegateways"))
    return [
      found.error(
        `${hub.origin} has no WorkerSliceGateway CRD.`,
        "Check that it is the hub. Without KubeSlice's controller, apply deploy/crds.",
      ),
    ];
  const [refused, membership] = await Promise.all([refusedOf(hub.api, grants.hub, namespace), joined]);
  return [
    ...describeRefusals(found, hub.origin, refused),
    ...(membership ? checkProject(context, namespace, membership) : []),
  ];
}

export async function checkCluster(
  { given: { stateSecret } }: DoctorContext,
  servers: Servers,
  joined: Promise<Membership | undefined>,
): Promise<Finding[]> {
  const found = findingsOf("cluster");
  const cluster = await servers.cluster;
  if (!cluster) throw new Skip("There is no service account, and no --kubeconfig is given.");
  if ("failure" in cluster) return [describeFailure(found, cluster)];
  const { api, origin, namespace = "default" } = cluster;
  const state: Grant[] = stateSecret
    ? [{ group: "", resources: ["secrets"], verbs: ["patch"], name: stateSecret }]
    : [];
  const refused = await Promise.all([
    refusedOf(api, grants.clusterWide),
    refusedOf(api, [...grants.ownNamespace, ...state], namespace),
  ]);
  return [
    ...describeRefusals(found, origin, refused.flat()),
    ...(await operatorLeftovers(api, namespace, await joined)),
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

export async function checkClock(servers: Servers): Promise<Finding[]> {
  const found = findingsOf("clock");
  const contacts = await Promise.all([servers.hub, servers.cluster].filter((server) => server !== undefined));
  // The hub first: this cluster's API server may well share this host's clock.
  const reference = contacts.find((one) => "api" in one && one.aheadMs !== undefined);
  if (!reference || !("api" in reference))
    throw new Skip(`No API server tells the time to compare with. Here it is ${new Date().toISOString()}.`);
  const { origin, aheadMs = 0 } = reference;
  const offMs = Math.abs(aheadMs);
  if (offMs < skewMs.warning) return [found.ok(`It agrees with that of ${origin}.`)];
  const message = `It is ${describeSpan(offMs)} ${aheadMs > 0 ? "ahead of" : "behind"} that of ${origin}.`;
  const remedy = "Certificates and heartbeats are judged by it. Turn on NTP on the host whose time is wrong:";
  return [(offMs < skewMs.error ? found.warning : found.error)(message, remedy, ["timedatectl set-ntp true"])];
}
