import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { ApiServer } from "./api-server.ts";
import { readDocuments } from "./lab.ts";
import { pairOnce } from "./pair-once.ts";

export const namespace = "kubeslice-demo";
export const ownCrds = () => ["kubeslice", "sdewan"].flatMap((name) => readDocuments(`deploy/crds/${name}.yaml`));
export const endpointFields = ["nodeIp", "nodeIps", "nodePort", "nodePorts", "loadBalancerIps"];

function binding(role, user, space) {
  const kind = space ? "Role" : "ClusterRole";
  const subjects = [{ kind: "User", name: user }];
  return {
    apiVersion: "rbac.authorization.k8s.io/v1",
    kind: `${kind}Binding`,
    metadata: { name: role, namespace: space },
    roleRef: { kind, name: role },
    subjects,
  };
}

export function namespaceObject(name, labels) {
  return { apiVersion: "v1", kind: "Namespace", metadata: { name, labels } };
}

/** An API server that is both the sites' hub and their own cluster. `sites` may be a promise. */
export async function startHub(
  lab,
  sites,
  { crds = ownCrds(), workerRules, forPods, name, localNamespace = "default" } = {},
) {
  const api = await ApiServer.start(lab, { forPods, name });
  const [clusterRole, localRole, hubRole, importsRole] = readDocuments("deploy/rbac.yaml");
  await api.create(namespaceObject(namespace), ...crds, clusterRole, binding("slicegate", "local"));
  // As the chart has it with a hub.
  await api.create(importsRole, binding("slicegate-imports", "local"));
  if (localNamespace !== "default") await api.create(namespaceObject(localNamespace));
  // A pod brings its own account.
  if (!forPods)
    await api.create(
      { ...localRole, metadata: { name: "slicegate", namespace: localNamespace } },
      binding("slicegate", "local", localNamespace),
    );
  await api.create(
    { ...hubRole, metadata: { name: "worker", namespace }, rules: workerRules ?? hubRole.rules },
    binding("worker", "worker", namespace),
  );
  for (const site of await sites) await api.connect(site);
  return {
    api,
    hubFlags: ["--hub-credentials", api.credentials("credentials", namespace)],
    localFlags: ["--kubeconfig", api.kubeconfig("local", { token: "local-token" }, localNamespace)],
  };
}

/**
 * Sites and an API server that is both their hub and, for the first, its own cluster. `objects` are the slice red as
 * a controller first makes it, with no address and no port; nothing of it is on the hub yet.
 */
export async function buildHub(lab, { names = ["alpha", "bravo"], pairFlags = [], shapes = {}, ...server } = {}) {
  const internet = await buildInternet(lab);
  const building = Promise.all(names.map((name, index) => Site.build(internet, name, index, shapes[name])));
  const [hub, sites] = await Promise.all([startHub(lab, building, server), building]);

  await pairOnce(lab, sites, ["--namespace", namespace, ...pairFlags]);
  const objects = sites.flatMap(({ files }) =>
    readdirSync(files.resources).flatMap((name) => {
      const documents = readDocuments(join(files.resources, name));
      rmSync(join(files.resources, name));
      return documents;
    }),
  );
  for (const end of objects.flatMap(({ spec }) => [spec?.localGatewayConfig ?? {}, spec?.remoteGatewayConfig ?? {}]))
    for (const key of endpointFields) delete end[key];
  const find = (kind) => (name) => objects.find((object) => object.kind === kind && object.metadata.name === name);
  return {
    ...hub,
    lab,
    internet,
    sites,
    objects,
    gateway: find("WorkerSliceGateway"),
    config: find("WorkerSliceConfig"),
    secret: find("Secret"),
  };
}

export function reportOf(gateway) {
  return JSON.parse(gateway.metadata.annotations?.["slicegate/status"] ?? "{}");
}
