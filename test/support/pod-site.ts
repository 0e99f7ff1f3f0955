// Alpha as a real cluster that the chart is installed on, and bravo as a gateway outside it, both on one hub.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { beacon } from "../../deploy/lab/internet.ts";
import { address as hubAddress } from "./api-server.ts";
import { buildHub, namespace } from "./hub.ts";
import { buildImage, Cluster, image } from "./kubelet.ts";
import { writeDocuments } from "./lab.ts";
import { serveLease } from "./services.ts";

export const gatewayPod = "app.kubernetes.io/name=slicegate";
/** The first that the slice's second network hands out. */
export const memberAddress = "10.1.0.16";
export const core = (kind, name, more = {}) => ({
  apiVersion: "v1",
  kind,
  metadata: { name, namespace: "default" },
  ...more,
});

/** The definition of a namespaced kind that takes any fields. */
export function definitionOf(apiVersion, kind, plural) {
  const [group, version] = apiVersion.split("/");
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: "Namespaced",
      names: { kind, plural },
      versions: [{ name: version, served: true, storage: true, schema }],
    },
  };
}

/** `onCluster` is given the cluster as soon as it needs closing. The network lte has that many `leases`. */
export async function buildPodSite(lab, onCluster, { leases = 1 } = {}) {
  const [images, hub] = await Promise.all([
    buildImage(lab),
    buildHub(lab, { shapes: { alpha: { wans: 3 } }, forPods: true }),
  ]);
  const { api, objects, hubFlags, sites } = hub;
  // What would be alpha's pod is the node. Two of its uplinks become networks for pods, and the third is its own.
  const [alpha, bravo] = sites;
  const { pod: node, uplinks } = alpha;
  const [fibre, lte, own] = uplinks;
  await node.ip("link delete eth0", "link delete net0", `route add default via ${own.nextHop}`);
  const cluster = new Cluster(api, node);
  onCluster(cluster);
  await cluster.start(images);
  await cluster.bridge("fibre", fibre.device, { type: "static", addresses: [{ address: `${fibre.address}/29` }] });
  await cluster.bridge("lte", lte.device, {});
  await serveLease(lte, { ...lte, lastAddress: lte.address.replace(/\d+$/, (last) => Number(last) + leases - 1) });
  writeDocuments(join(alpha.files.resources, "red.yaml"), objects);
  const printed = await alpha.cli("attachment", "--slice", "red", "--json", ...alpha.inputFlags).succeeds();
  for (const { metadata, spec } of JSON.parse(printed).items)
    cluster.defineNetwork(metadata.name, JSON.parse(spec.config));

  const [server, ca] = [`https://${hubAddress}:6443`, api.file("ca.crt")];
  const kubeconfig = {
    clusters: [{ name: "hub", cluster: { server, "certificate-authority-data": btoa(ca) } }],
    users: [{ name: "worker", user: { token: "worker-token" } }],
    contexts: [{ name: "hub", context: { cluster: "hub", user: "worker", namespace } }],
    "current-context": "hub",
  };
  await api.create(
    ...objects,
    definitionOf("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions"),
    core("Secret", "kubeslice-hub", {
      stringData: { endpoint: server, "ca.crt": ca, token: "worker-token", namespace },
    }),
    core("Secret", "hub-kubeconfig", { stringData: { kubeconfig: stringify(kubeconfig) } }),
  );
  await bravo.start(hubFlags);

  const track = { targets: [beacon.ipv4] };
  const install = (values, ...flags) => {
    const file = join(lab.folder, "values.yaml");
    writeFileSync(file, stringify({ image, ...values }, { aliasDuplicateObjects: false }));
    return cluster.helm("upgrade", "--install", "slicegate", "deploy/chart", "--values", file, ...flags);
  };
  return {
    ...hub,
    cluster,
    bravo,
    nodeUplink: own,
    /** Values for a pod with a static WAN, a leased one, and the slice's second network. */
    twoWans: {
      networks: ["fibre", "lte", "red-gateway@net0"],
      dhcp: ["net2"],
      settings: { wans: { net1: { metric: 1, nextHop: fibre.nextHop, track }, net2: { metric: 2, track } } },
    },
    install,
    /** Upgrades to values that need a new pod, and resolves to that pod. */
    async replace(pod, values) {
      await install(values);
      return cluster.untilPod(gatewayPod, ({ metadata }) => metadata.uid !== pod.metadata.uid);
    },
    /** Sends SIGTERM to the container's first process, and resolves to the status of the container that follows. */
    async restartDaemon(pod) {
      const daemonOf = ({ status }) => status.containerStatuses.find(({ name }) => name === "slicegate");
      await cluster.exec(pod, "sh", "-c", "(sleep 0.2; kill 1) >/dev/null 2>&1 &");
      const hasRestarted = (found) =>
        daemonOf(found).restartCount > daemonOf(pod).restartCount && daemonOf(found).lastState.terminated;
      return daemonOf(await cluster.untilPod(gatewayPod, hasRestarted));
    },
    /** A pod that answers on port 8080 with its name. */
    startApp: (name, networks) =>
      cluster.startPod(
        name,
        networks && {
          labels: { "kubeslice.io/slice": "red" },
          annotations: { "k8s.v1.cni.cncf.io/networks": JSON.stringify(networks) },
        },
      ),
    /** Pods reach their own API by its Service's address, so this leaves them that. */
    setHubAway: (isAway) =>
      node.nft(
        "add table ip away",
        "delete table ip away",
        isAway
          ? `table ip away { chain passing { type filter hook forward priority 0; ct original ip daddr ${hubAddress} drop; }; }`
          : "",
      ),
  };
}
