// Stands in for the part of KubeSlice's controller that turns ServiceExportConfigs into WorkerServiceImports.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { until } from "../../deploy/lab/until.ts";
import { hubObject, openCrd } from "./controller.ts";

const exportFinalizer = "controller.kubeslice.io/service-export-finalizer";
const change = ["update", "patch", "get"];
const edit = [...change, "list", "watch"];
const rule = (group, resources, verbs) => ({ apiGroups: [group && `${group}.kubeslice.io`], resources, verbs });
const workerKinds = ["workersliceconfigs", "workerslicegateways", "workerserviceimports"];
const statusOf = (resource) => `${resource}/status`;

/** The Role that the controller gives a worker. A conformance test compares it with the real one. */
export const upstreamWorkerRules = [
  rule("controller", ["serviceexportconfigs"], ["create", "delete", ...edit]),
  rule("controller", ["clusters"], edit),
  rule("worker", ["workerslicegwrecyclers"], [...edit, "create", "delete"]),
  rule("controller", ["vpnkeyrotations"], edit),
  rule("worker", workerKinds, edit),
  rule("controller", ["clusters", "vpnkeyrotations"].map(statusOf), change),
  rule("worker", [...workerKinds, "workerslicegwrecyclers"].map(statusOf), change),
  rule("", ["secrets"], ["get", "list", "watch", "create", "update", "patch"]),
  rule("", ["events"], ["create", "patch"]),
];

/** A ServiceExportConfig as upstream's worker writes it, with no label. `pods` has their addresses by name. */
export function workerExport(cluster, name, pods, { namespace = "retail", port, ...more } = {}) {
  const serviceDiscoveryEndpoints = Object.entries(pods).map(([podName, nsmIp]) => ({
    podName,
    cluster,
    nsmIp,
    dnsName: `${podName}.${cluster}.${name}.${namespace}.svc.slice.local`,
    port,
  }));
  const spec = {
    serviceName: name,
    serviceNamespace: namespace,
    sourceCluster: cluster,
    sliceName: "red",
    serviceDiscoveryEndpoints,
    serviceDiscoveryPorts: [{ name: "http", port: 8080, protocol: "TCP" }],
    ...more,
  };
  return hubObject("ServiceExportConfig", `${name}-${namespace}-${cluster}`, { spec });
}

export function labelsOfExport({ spec }) {
  return {
    "original-slice-name": spec.sliceName,
    "worker-cluster": spec.sourceCluster,
    "service-name": spec.serviceName,
    "service-namespace": spec.serviceNamespace,
  };
}

/** The spec of every member's import of these exports. The ports and the aliases are the first one's. */
export function mergeExports(exports) {
  const [{ spec: first }] = exports;
  const { serviceName, serviceNamespace, sliceName, aliases, serviceDiscoveryPorts } = first;
  const endpoints = exports.flatMap(({ spec }) =>
    (spec.serviceDiscoveryEndpoints ?? []).map((endpoint) => ({ ...endpoint, cluster: spec.sourceCluster })),
  );
  const spec = {
    serviceName,
    serviceNamespace,
    sliceName,
    aliases,
    serviceDiscoveryPorts,
    sourceClusters: exports.map((one) => one.spec.sourceCluster),
    serviceDiscoveryEndpoints: endpoints.length > 0 ? endpoints : undefined,
  };
  return JSON.parse(JSON.stringify(spec));
}

/** The next round tries again. The server says 429 for a moment after a CRD has changed. */
function unlessOvertaken(error) {
  if (!/"reason":"(NotFound|Conflict|AlreadyExists|TooManyRequests)"/.test(error.message)) throw error;
}

export class ServiceController {
  /** The names of the exports that the real webhook would have refused. They are not imported. */
  refused = new Set();

  /** `controller` has the slices. */
  constructor(t, controller) {
    Object.assign(this, { controller, api: controller.api });
    let running = true;
    const loop = (async () => {
      for (; running; await sleep(100)) await this.round().catch(unlessOvertaken);
    })();
    t.teardown(() => ((running = false), loop));
  }

  async round() {
    const { api, controller } = this;
    const [exports, imports] = await Promise.all(
      ["ServiceExportConfig", "WorkerServiceImport"].map((kind) => controller.list(kind)),
    );
    const wanted = new Map();
    for (const exported of exports.filter(({ metadata }) => !metadata.deletionTimestamp)) {
      if (!(await this.admit(exported))) continue;
      const { serviceName, serviceNamespace, sliceName } = exported.spec;
      for (const cluster of controller.slices.get(sliceName)?.clusters ?? []) {
        const name = [serviceName, serviceNamespace, sliceName, cluster].join("-");
        wanted.set(name, { cluster, sources: [...(wanted.get(name)?.sources ?? []), exported] });
      }
    }
    for (const [name, { cluster, sources }] of wanted) {
      const held = imports.find(({ metadata }) => metadata.name === name);
      await this.keepImport(name, cluster, mergeExports(sources), held);
    }
    for (const imported of imports) if (!wanted.has(imported.metadata.name)) await api.delete(imported);
    for (const exported of exports)
      if (exported.metadata.deletionTimestamp) await api.patch(exported, { metadata: { finalizers: null } });
  }

  /** Checks an export as the webhook does, and gives it the controller's finalizer and labels. */
  async admit(exported) {
    const { metadata, spec } = exported;
    const members = this.controller.slices.get(spec.sliceName)?.clusters ?? [];
    const named = [spec.sourceCluster, ...(spec.serviceDiscoveryEndpoints ?? []).map(({ cluster }) => cluster)];
    if (!named.every((cluster) => members.includes(cluster))) {
      this.refused.add(metadata.name);
      return false;
    }
    if (!metadata.finalizers?.includes(exportFinalizer)) {
      const { resourceVersion } = metadata;
      const own = { resourceVersion, finalizers: [exportFinalizer], labels: labelsOfExport(exported) };
      await this.api.patch(exported, { metadata: own });
    }
    return true;
  }

  /** An import is born with no source, endpoint or port, and gets those in the next round. */
  async keepImport(name, cluster, spec, held) {
    const { serviceName, serviceNamespace, sliceName, aliases } = spec;
    const labels = { "worker-cluster": cluster, "original-slice-name": sliceName, "kubeslice-manager": "controller" };
    const born = { metadata: { labels }, spec: { serviceName, serviceNamespace, sliceName, aliases } };
    if (!held) return this.api.create(hubObject("WorkerServiceImport", name, born));
    if (isDeepStrictEqual(held.spec, spec)) return;
    const metadata = { ...held.metadata, annotations: { updatedTimestamp: new Date().toISOString() } };
    await this.api.call("PUT", this.api.path(held), { ...held, metadata, spec });
  }

  /** Makes the hub drop what one of 2022 does: aliases, and a port's `servicePort` and `serviceProtocol`. */
  async pruneAs2022(kind) {
    const [text, open] = [{ type: "string" }, { type: "object", "x-kubernetes-preserve-unknown-fields": true }];
    const listOf = (items) => ({ type: "array", items });
    const port = { type: "object", properties: { name: text, port: { type: "integer" }, protocol: text } };
    const properties = {
      ...Object.fromEntries(
        ["serviceName", "serviceNamespace", "sliceName", "sourceCluster"].map((key) => [key, text]),
      ),
      sourceClusters: listOf(text),
      serviceDiscoveryEndpoints: listOf(open),
      serviceDiscoveryPorts: listOf(port),
    };
    const trial = hubObject(kind, "trial", { spec: { aliases: ["dropped"] } });
    const crd = openCrd(trial.apiVersion, kind);
    const schema = { openAPIV3Schema: { type: "object", properties: { spec: { type: "object", properties } } } };
    await this.api.patch(crd, { spec: { versions: [{ ...crd.spec.versions[0], schema }] } });
    await until("the hub to prune", async () => {
      const { spec } = await this.api.call("POST", `${this.api.path(trial, false)}?dryRun=All`, trial);
      return !spec.aliases;
    });
  }
}
