// Stands in for KubeSlice's controller: what it copies between objects, and what its webhooks refuse, in their words.
import { setTimeout as sleep } from "node:timers/promises";
import { kindOf, pathOf, timestamp } from "../../gateway/kube/objects.ts";
import { endpointFields, namespace } from "./hub.ts";

const groups = {
  Cluster: "controller",
  VpnKeyRotation: "controller",
  ServiceExportConfig: "controller",
  WorkerSliceConfig: "worker",
  WorkerSliceGateway: "worker",
  WorkerServiceImport: "worker",
  WorkerSliceGwRecycler: "worker",
};

export function hubObject(kind, name, { metadata, ...rest } = {}) {
  return {
    apiVersion: `${groups[kind]}.kubeslice.io/v1alpha1`,
    kind,
    metadata: { name, namespace, ...metadata },
    ...rest,
  };
}

/** A CRD that keeps every field. */
export function openCrd(apiVersion, kind) {
  const [group, name] = apiVersion.split("/");
  const { plural } = kindOf(apiVersion, kind);
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = [{ name, served: true, storage: true, subresources: { status: {} }, schema }];
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope: "Namespaced", names: { kind, plural }, versions },
  };
}

/** The kinds of a hub that has a controller. */
export const controllerCrds = () => Object.keys(groups).map((kind) => openCrd(hubObject(kind).apiVersion, kind));

function unlessGone(error) {
  if (!/"reason":"NotFound"/.test(error.message)) throw error;
}

/** A Cluster's addresses go into its gateways, and each gateway's into its partner. */
export function mirrorAsController(t, api) {
  let running = true;
  const list = async (path) =>
    (await api.call("GET", `/apis/${path.replace("/", `/v1alpha1/namespaces/${namespace}/`)}`)).items;
  const pick = (end, keys) => Object.fromEntries(keys.map((key) => [key, end[key] ?? null]));
  const write = (gateway, key, wanted) =>
    JSON.stringify(wanted) !== JSON.stringify(pick(gateway.spec[key], Object.keys(wanted))) &&
    api.patch(gateway, { spec: { [key]: wanted } }).catch(unlessGone);
  const loop = (async () => {
    for (; running; await sleep(100)) {
      const [gateways, clusters] = await Promise.all([
        list("worker.kubeslice.io/workerslicegateways"),
        list("controller.kubeslice.io/clusters"),
      ]);
      for (const gateway of gateways) {
        const { spec = {}, status = {} } =
          clusters.find(({ metadata }) => metadata.name === gateway.spec.localGatewayConfig.clusterName) ?? {};
        await write(
          gateway,
          "localGatewayConfig",
          pick({ nodeIp: spec.nodeIP, nodeIps: spec.nodeIPs ?? status.nodeIPs }, ["nodeIp", "nodeIps"]),
        );
        const partner = gateways.find(({ metadata }) => metadata.name === gateway.spec.remoteGatewayConfig.gatewayName);
        if (partner) await write(partner, "remoteGatewayConfig", pick(gateway.spec.localGatewayConfig, endpointFields));
      }
    }
  })();
  t.teardown(() => ((running = false), loop));
}

function refuse(isWrong, message) {
  if (isWrong) throw new Error(message);
}

/** `objects` are what `pair` made for a slice of all sites. A slice gets those of its clusters. */
export class Controller {
  /** Each slice's SliceConfig: `clusters`, `applicationNamespaces`, `allowedNamespaces`, `isolationEnabled` and `mode`. */
  slices = new Map();

  constructor(t, { api, objects }) {
    Object.assign(this, { api, objects });
    mirrorAsController(t, api);
  }

  async list(kind, slice) {
    const { items } = await this.api.call("GET", pathOf(kindOf(hubObject(kind).apiVersion, kind), namespace));
    return items.filter(({ spec }) => slice === undefined || spec.sliceName === slice);
  }

  register(...names) {
    return this.api.create(...names.map((name) => hubObject("Cluster", name, { spec: {} })));
  }

  /** Creates the slice, or changes these of its fields. */
  async apply(name, change) {
    const former = this.slices.get(name);
    const slice = { applicationNamespaces: [], mode: "single-network", ...former, ...change };
    const clusters = await this.list("Cluster");
    for (const wanted of slice.clusters) {
      const { status = {}, spec } = clusters.find(({ metadata }) => metadata.name === wanted) ?? {};
      refuse(!spec, "cluster is not registered");
      if (!former?.clusters.includes(wanted)) {
        refuse(status.registrationStatus !== "Registered", "cluster registration is not completed");
        // Only a new slice does without it.
        refuse(former && !status.clusterHealth, "panic: invalid memory address or nil pointer dereference");
        refuse(
          status.clusterHealth && status.clusterHealth.clusterHealthStatus !== "Normal",
          "cluster health is not normal",
        );
      }
      refuse(!(spec.nodeIPs ?? status.nodeIPs)?.length, "Autodetected node IPs are not available");
      refuse(
        slice.mode !== "no-network" && !(status.networkPresent && status.cniSubnet?.length),
        "cluster network is not present",
      );
      for (const { name: held, sliceName = name } of status.namespaces ?? [])
        refuse(
          slice.applicationNamespaces.includes(held) && sliceName !== name,
          `${held} is already acquired by other slice`,
        );
    }
    this.slices.set(name, slice);
    await this.reconcile(name, slice);
  }

  /** What setting `renewBefore` does. `secrets` are the certificate job's. Resolves to the new keys' time. */
  async renew(name, secrets) {
    const rotation = await this.api.get(hubObject("VpnKeyRotation", name));
    for (const [gateway, { status }] of Object.entries(rotation.status?.currentRotationState ?? {}))
      refuse(status !== "COMPLETE", `Certs Renewal status for ${gateway} gateway is not in Complete state`);
    const gateways = Object.values(rotation.spec.clusterGatewayMapping).flat();
    for (const secret of secrets.filter(({ metadata }) => gateways.includes(metadata.name))) {
      await this.api.delete(secret);
      await this.api.create(secret);
    }
    // Times are in whole seconds, and each rotation needs its own.
    const ms = Math.max(Date.now(), Date.parse(rotation.spec.certificateCreationTime) + 1000);
    const certificateCreationTime = timestamp(ms);
    await this.api.patch(rotation, { spec: { certificateCreationTime } });
    return certificateCreationTime;
  }

  /** Its objects go once nobody's finalizer is on them. The real one takes those off after 3 minutes. */
  async deleteSlice(name) {
    for (const { spec, status } of await this.list("WorkerSliceConfig", name)) {
      refuse(
        spec.namespaceIsolationProfile.applicationNamespaces?.length,
        "Please deboard the namespaces before deletion of slice",
      );
      refuse(status?.onboardedAppNamespaces?.length, "Deboarding of namespaces is in progress");
    }
    const exports = await this.list("ServiceExportConfig", name);
    refuse(exports.length, "The SliceConfig can only be deleted after all the service export configs are deleted");
    await this.reconcile(name, { ...this.slices.get(name), clusters: [] });
    for (const kind of ["WorkerServiceImport", "VpnKeyRotation"])
      for (const object of await this.list(kind, name)) await this.api.delete(object);
    this.slices.delete(name);
  }

  async deleteCluster(name) {
    const configs = await this.list("WorkerSliceConfig");
    const isMember = configs.some(({ metadata }) => metadata.labels["worker-cluster"] === name);
    refuse(isMember, "The cluster cannot be deleted which is participating in slice config");
    await this.api.delete(hubObject("Cluster", name));
  }

  async reconcile(name, { clusters, applicationNamespaces, allowedNamespaces = [], isolationEnabled = false, mode }) {
    const { api } = this;
    const made = (kind, objectName) =>
      this.objects.find((one) => one.kind === kind && one.metadata.name === objectName);
    const hasNetwork = mode !== "no-network";
    const configs = clusters.map((cluster) =>
      hubObject("WorkerSliceConfig", `${name}-${cluster}`, {
        metadata: {
          labels: { "worker-cluster": cluster, "original-slice-name": name, "kubeslice-manager": "controller" },
        },
        spec: {
          ...(hasNetwork ? made("WorkerSliceConfig", `${name}-${cluster}`).spec : { sliceName: name }),
          overlayNetworkDeploymentMode: mode,
          // It leaves an empty list out.
          namespaceIsolationProfile: {
            isolationEnabled,
            allowedNamespaces: allowedNamespaces.length > 0 ? allowedNamespaces : null,
            applicationNamespaces: applicationNamespaces.length > 0 ? applicationNamespaces : null,
          },
        },
      }),
    );
    const gatewaysOf = (cluster) =>
      clusters.flatMap((peer) => (hasNetwork && peer !== cluster ? `${name}-${cluster}-${peer}` : []));
    const gateways = clusters.flatMap(gatewaysOf).map((gateway) => made("WorkerSliceGateway", gateway));
    const held = [...(await this.list("WorkerSliceConfig", name)), ...(await this.list("WorkerSliceGateway", name))];
    const isIn = (list, { kind, metadata }) =>
      list.some((one) => one.kind === kind && one.metadata.name === metadata.name);
    const withSecret = (object) => [
      object,
      ...(object.kind === "WorkerSliceGateway" ? [made("Secret", object.metadata.name)] : []),
    ];
    for (const object of held
      .filter((one) => !one.metadata.deletionTimestamp && !isIn([...configs, ...gateways], one))
      .flatMap(withSecret))
      await api.delete(object);
    for (const config of configs.filter((one) => isIn(held, one))) await api.patch(config, { spec: config.spec });
    await api.create(...[...configs, ...gateways].filter((one) => !isIn(held, one)).flatMap(withSecret));
    if (!hasNetwork) return;

    const rotation = hubObject("VpnKeyRotation", name);
    const [former] = await this.list("VpnKeyRotation", name);
    if (!former)
      await api.create({ ...rotation, spec: { sliceName: name, certificateCreationTime: timestamp(Date.now()) } });
    const clusterGatewayMapping = Object.fromEntries([
      ...(former?.spec.clusters ?? []).map((cluster) => [cluster, null]),
      ...clusters.map((cluster) => [cluster, gatewaysOf(cluster)]),
    ]);
    await api.patch(rotation, { spec: { clusters, clusterGatewayMapping } });
  }
}
