// What an API server holds for a site of a given size.
import { applyRequest } from "../../../gateway/pair/request.ts";
import { gatewayOf, secretOf, sliceConfigOf } from "../../../gateway/pair/resources.ts";
import { namespace } from "../../support/hub.ts";
import { sdewan } from "../../support/offline.ts";
import { keysOf } from "./keys.ts";

export const sliceName = (slice) => `slice-${slice}`;

/** The nth address of a site's /20 in a slice. The first is its gateway's. */
export function addressIn(slice, siteIndex, nth) {
  return `10.${slice + 1}.${16 * siteIndex + (nth >> 8)}.${nth & 255}`;
}

/** For each site, its objects of one slice. The first site is paired with each other one, as server in every other slice. */
export async function sliceObjects(slice, sites) {
  const request = {
    slice: sliceName(slice),
    settings: { namespace },
    subnet: `${addressIn(slice, 0, 0)}/16`,
    sites: sites.map(({ name, uplinks }) => ({ name, addresses: uplinks.slice(0, 2).map(({ address }) => address) })),
    firstPort: 30_000 + 20 * slice,
    qos: { ceilingKbps: 20_000, guaranteedKbps: 2000, priority: 1, dscpClass: "Default" },
  };
  const { layout } = applyRequest(undefined, request, "");
  const objects = layout.sites.map((site) => [sliceConfigOf(layout, site)]);
  const objectsOf = (site) => objects[sites.findIndex(({ name }) => name === site)];
  const pairs = layout.pairs
    .filter(({ server }) => server === sites[0].name)
    .map((pair) => (slice % 2 === 0 ? pair : { ...pair, server: pair.client, client: pair.server }));
  for (const pair of pairs) {
    const { server, client } = pair;
    const keys = await keysOf(layout, pair);
    objectsOf(server).push(gatewayOf(layout, pair, "Server"), secretOf(layout, pair, "Server", keys));
    objectsOf(client).push(gatewayOf(layout, pair, "Client"), secretOf(layout, pair, "Client", keys));
  }
  return objects;
}

const resource = (kind, name, spec) => sdewan(kind, name, spec, { namespace: "default" });

/** One for each WAN, which falls back on the next. */
export function policies(uplinks) {
  return uplinks.map((_, index) =>
    resource("Mwan3Policy", `policy-${index}`, {
      members: [0, 1].map((rank) => ({
        network: `provider-${uplinks[(index + rank) % uplinks.length].device}`,
        metric: rank + 1,
        weight: 1,
      })),
    }),
  );
}

/** Every tenth is sticky. */
export function rule(index, policyCount) {
  return resource("Mwan3Rule", `rule-${index}`, {
    policy: `policy-${index % policyCount}`,
    proto: "tcp",
    dest_ip: `198.18.${index >> 8}.${index & 255}`,
    dest_port: String(10_000 + index),
    sticky: index % 10 === 0 ? "1" : "0",
  });
}

/** With the bulk of a Deployment's running pod, which the daemon has to read and throw away. */
export function appPod(slice, index) {
  const [image, time] = ["registry.example/shop/web:1.4.2", "2026-01-01T00:00:00Z"];
  const podIP = `10.${128 + slice}.${index >> 8}.${index & 255}`;
  const networks = [
    { name: "cluster", interface: "eth0", ips: [podIP], default: true, dns: {} },
    { name: `default/${sliceName(slice)}`, interface: "net1", ips: [addressIn(slice, 0, 256 + index)], dns: {} },
  ];
  const container = {
    name: "web",
    image,
    env: Array.from({ length: 10 }, (_, number) => ({ name: `SETTING_${number}`, value: `value-${number}` })),
    ports: [{ containerPort: 8080 }],
    resources: { requests: { cpu: "10m", memory: "64Mi" } },
    readinessProbe: { httpGet: { path: "/ready", port: 8080 } },
  };
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: {
      name: `web-7c5ddbdf54-${index}`,
      namespace: sliceName(slice),
      labels: { app: "web", "pod-template-hash": "7c5ddbdf54", "kubeslice.io/slice": sliceName(slice) },
      annotations: {
        "k8s.v1.cni.cncf.io/networks": `default/${sliceName(slice)}`,
        "k8s.v1.cni.cncf.io/network-status": JSON.stringify(networks, undefined, 4),
      },
    },
    spec: { containers: [container] },
    status: {
      phase: "Running",
      podIP,
      conditions: ["Initialized", "Ready", "ContainersReady", "PodScheduled"].map((type) => ({
        type,
        status: "True",
        lastTransitionTime: time,
      })),
      containerStatuses: [
        { name: "web", image, imageID: image, ready: true, restartCount: 0, state: { running: { startedAt: time } } },
      ],
    },
  };
}
