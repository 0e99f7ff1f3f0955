// What the exporter's cluster holds: Services of ten pods each.
import { randomUUID } from "node:crypto";
import { addressAt } from "../../../native/net/address.ts";
import { endpointSliceOf, exportOf, podOf, serviceOf } from "../../support/exports.ts";

const podsPerService = 10;
export const http = { name: "http", protocol: "TCP", port: 8080 };
export const fullName = (name) => `${name}.retail.svc.clusterset.local`;

/** With `isAttached`, each pod also has an address in the exporter's part of the slice. */
export function appOf(index, isAttached) {
  const name = `app${String(index).padStart(4, "0")}`;
  const pods = Array.from({ length: podsPerService }, (_, place) => {
    const offset = 16 + index * podsPerService + place;
    const address = addressAt("10.244.64.0/18", offset);
    const sliceAddress = isAttached ? addressAt("10.1.0.0/18", offset) : undefined;
    const labels = { app: name, "pod-template-hash": "7d9f8c6b5d", "kubeslice.io/nsmIP": sliceAddress };
    const pod = `${name}-7d9f8c6b5d-x${place}kqz`;
    return { pod, address, sliceAddress, object: podOf(pod, address, { labels }) };
  });
  return {
    name,
    pods,
    service: serviceOf(name, { ports: [http] }),
    slice: endpointSliceOf(name, [http], pods),
    exported: exportOf(name),
  };
}

/** Puts pods straight into the lab's etcd, as a restore would. Through the API, 10,000 would take minutes. */
export async function restorePods(api, pods) {
  const puts = pods.map(({ metadata, ...pod }) => {
    const value = { ...pod, metadata: { ...metadata, uid: randomUUID(), creationTimestamp: "2026-01-01T00:00:00Z" } };
    const key = `/registry/pods/${metadata.namespace}/${metadata.name}`;
    return { requestPut: { key: btoa(key), value: btoa(JSON.stringify(value)) } };
  });
  const script = `(async () => {
    const puts = JSON.parse(require("fs").readFileSync(0));
    while (puts.length > 0) {
      const body = JSON.stringify({ success: puts.splice(0, 100) });
      const response = await fetch("http://127.0.0.1:2379/v3/kv/txn", { method: "POST", body });
      const answer = await response.text();
      if (!response.ok) throw new Error(answer);
    }
  })()`;
  await api.host.start([process.execPath, "-e", script], { input: JSON.stringify(puts) }).succeeds();
}
