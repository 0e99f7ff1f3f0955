// Services as an app's owner writes them, for clusters that have an API server and no node.
import { connect } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";

export const mcs = "multicluster.x-k8s.io/v1beta1";
export const kubeSlice = "networking.kubeslice.io/v1beta1";

export function objectOf(apiVersion, kind, name, more = {}, namespace = "retail") {
  return { apiVersion, kind, ...more, metadata: { name, namespace, ...more.metadata } };
}

export const serviceOf = (name, spec, namespace) => objectOf("v1", "Service", name, { spec }, namespace);
export const exportOf = (name, more, namespace) => objectOf(mcs, "ServiceExport", name, more, namespace);
export const importOf = (name, namespace) => objectOf(mcs, "ServiceImport", name, {}, namespace);

/** An endpoint is an address, or has one with `ready`, `hostname` or `pod`. */
export function endpointsIn(endpoints) {
  return endpoints.map((one) => {
    const { address, ready = true, hostname, pod } = typeof one === "string" ? { address: one } : one;
    return { addresses: [address], conditions: { ready }, hostname, targetRef: pod && { kind: "Pod", name: pod } };
  });
}

/** What Kubernetes' controller would write for a Service. */
export function endpointSliceOf(name, ports, endpoints, namespace) {
  const metadata = { labels: { "kubernetes.io/service-name": name } };
  const fields = { metadata, addressType: "IPv4", ports, endpoints: endpointsIn(endpoints) };
  return objectOf("discovery.k8s.io/v1", "EndpointSlice", `${name}-1`, fields, namespace);
}

export function podOf(name, podIP, { ready = true, ...metadata } = {}, namespace) {
  const status = {
    phase: "Running",
    podIP,
    podIPs: [{ ip: podIP }],
    conditions: [{ type: "Ready", status: ready ? "True" : "False" }],
  };
  return objectOf(
    "v1",
    "Pod",
    name,
    { metadata, spec: { containers: [{ name: "c", image: "none" }] }, status },
    namespace,
  );
}

export function conditionsOf({ status }) {
  return Object.fromEntries(
    (status?.conditions ?? []).map(({ type, status, reason }) => [type, `${status} ${reason}`]),
  );
}

export function untilGone(api, object) {
  return until(`${object.kind} ${object.metadata.name} to go`, () =>
    api.get(object).then(
      () => false,
      (error) => /NotFound/.test(error.message),
    ),
  );
}

export async function endpointSlicesWith(api, selector, namespace = "retail") {
  const path = `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices?labelSelector=${encodeURIComponent(selector)}`;
  return (await api.call("GET", path)).items;
}

/** Resolves to the address and port that kube-proxy would send a call to this Service's address and port to. */
export async function behindService(api, clusterIp, port, protocol = "TCP") {
  const { items } = await api.call("GET", `/api/v1/services?fieldSelector=spec.clusterIP=${clusterIp}`);
  const [{ metadata, spec }] = items;
  const { name = "" } = spec.ports.find((one) => one.port === port && one.protocol === protocol);
  const [slice] = await endpointSlicesWith(api, `kubernetes.io/service-name=${metadata.name}`, metadata.namespace);
  return [slice.endpoints[0].addresses[0], slice.ports.find((one) => one.name === name).port];
}

/** Calls an import as a pod on `host` would. It stands in for kube-proxy, and the pod test has the real one. */
export async function callService(api, host, clusterIp, port) {
  return connect(host, ...(await behindService(api, clusterIp, port)));
}
