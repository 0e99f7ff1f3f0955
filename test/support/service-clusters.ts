// Two clusters with no hub, each with a real API server. A site's node has its pods' addresses. They are started before
// the tests of the file that imports this.
import ava from "ava";
import { Lab } from "../../deploy/lab/lab.ts";
import { buildTwoSites, untilPaired } from "../../deploy/lab/topology.ts";
import { serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { writeOptions } from "./chain.ts";
import { openCrd } from "./controller.ts";
import { callService, conditionsOf, endpointSliceOf, exportOf, kubeSlice, serviceOf } from "./exports.ts";
import { namespaceObject, startHub } from "./hub.ts";
import { readDocuments } from "./lab.ts";
import { askerAt } from "./names.ts";
import { pairOnce } from "./pair-once.ts";

export const http = { name: "http", protocol: "TCP", port: 80 };
export const pods = { alpha: ["10.244.0.11", "10.244.0.12"], bravo: ["10.244.1.11", "10.244.1.12"] };
export const namespaces = ["retail"];
export const fullName = (name) => `${name}.retail.svc.clusterset.local`;
export let lab, alpha, bravo, both;

export const startDaemon = (site, flags = site.localFlags) => site.start([...flags, "--release", "slicegate"]);
export const podAt = (site) => askerAt(site.node.host, site.addresses.cluster);
export const appAt = (site) => askerAt(site.app.host, site.addresses.slice);
export const untilCondition = (site, name, type, wanted) =>
  site.api.until(`${type} to be ${wanted}`, exportOf(name), (found) => conditionsOf(found)[type] === wanted);

/** Exports a Service whose pods say their own address on port 8080. */
export function exportAt(site, name, spec = {}, { endpoints = pods[site.name].slice(0, 1), ...more } = {}) {
  const { ports = [http] } = spec;
  const slice = endpointSliceOf(
    name,
    ports.map((port) => ({ ...port, port: 8080 })),
    endpoints,
  );
  return site.api.create(serviceOf(name, { ports, ...spec }), slice, exportOf(name, more));
}

/** Resolves the name as a pod, and calls it until `answer` comes. */
export async function untilPodGets(site, name, answer, port = 80) {
  return until(`${name} to lead to ${answer}`, async () => {
    const [clusterIp] = await podAt(site).untilAddresses(fullName(name));
    return (await callService(site.api, site.node.host, clusterIp, port)) === answer;
  });
}

ava.before(async () => {
  lab = new Lab();
  ({ alpha, bravo } = await buildTwoSites(lab, [], {}, pairOnce));
  both = [alpha, bravo];
  const crds = [
    ...readDocuments("deploy/crds/services.yaml"),
    ...["ServiceExport", "ServiceImport"].map((kind) => openCrd(kubeSlice, kind)),
  ];
  await Promise.all(
    both.map(async (site) => {
      Object.assign(site, await startHub(lab, [site], { crds, name: `${site.name}-api` }));
      await site.api.create(namespaceObject("retail"), namespaceObject("other"));
      await site.node.host.ip(...pods[site.name].map((address) => `address add ${address}/24 dev eth0`));
      await serve(site.node.host, 8080, "echo $SOCAT_SOCKADDR");
      writeOptions(site, { namespaces });
    }),
  );
  for (const site of both) await startDaemon(site);
  await untilPaired(...both);
});
ava.after.always(() => lab.close());
