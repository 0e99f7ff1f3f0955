// A chained CNI plugin that stands in for Multus and Nodus. It reads their annotations and calls the real plugins.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import process from "node:process";

const { networks, prevResult, runtimeConfig = {} } = JSON.parse(readFileSync(0, "utf8") || "{}");
const annotation = (key) => JSON.parse(runtimeConfig["io.kubernetes.cri.pod-annotations"]?.[key] ?? "null");
const definition = (name) => JSON.parse(readFileSync(`${networks}/${name}.json`, "utf8"));

function delegate(device, config) {
  const env = { ...process.env, CNI_IFNAME: device };
  execFileSync(`${env.CNI_PATH}/${config.type}`, { env, input: JSON.stringify(config) });
}

// The devices must go with the pod. Half-closed connections keep its namespace, which would still answer ARP.
if (["ADD", "DEL"].includes(process.env.CNI_COMMAND)) {
  for (const [index, entry] of (annotation("k8s.v1.cni.cncf.io/networks") ?? []).entries())
    if (entry.name !== "ovn-networkobj") delegate(entry.interface ?? `net${index + 1}`, definition(entry.name));
  for (const entry of annotation("k8s.plugin.opnfv.org/nfn-network")?.interface ?? [])
    delegate(entry.interface, {
      ...definition(entry.name),
      ipam: { type: "static", addresses: [{ address: `${entry.ipAddress}/24` }] },
    });
}
if (process.env.CNI_COMMAND === "ADD") process.stdout.write(JSON.stringify(prevResult));
