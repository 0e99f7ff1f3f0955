// A chained CNI plugin that stands in for Multus and Nodus. It reads their annotations and calls the real plugins.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import process from "node:process";

const { networks, kubeconfig, prevResult, runtimeConfig = {} } = JSON.parse(readFileSync(0, "utf8") || "{}");
const annotation = (key) => JSON.parse(runtimeConfig["io.kubernetes.cri.pod-annotations"]?.[key] ?? "null");

/** One that the cluster defines is kept as a file, since it may be deleted before the pods that use it. */
function definition(name) {
  const file = `${networks}/${name}.json`;
  const query = ["get", "network-attachment-definitions", name, "--output", "jsonpath={.spec.config}"];
  if (!existsSync(file))
    writeFileSync(file, execFileSync("kubectl", ["--kubeconfig", kubeconfig, "--cache-dir", "/run/kubectl", ...query]));
  return JSON.parse(readFileSync(file, "utf8"));
}

/** A list of plugins is called in order, each with the result of the one before, and in reverse for a deletion. */
function delegate(device, config) {
  const env = { ...process.env, CNI_IFNAME: device };
  const { name, cniVersion, plugins = [config] } = config;
  let result;
  for (const plugin of env.CNI_COMMAND === "ADD" ? plugins : plugins.toReversed()) {
    const input = JSON.stringify({ name, cniVersion, ...plugin, prevResult: result });
    result = JSON.parse(execFileSync(`${env.CNI_PATH}/${plugin.type}`, { env, input, encoding: "utf8" }) || "null");
  }
}

/** The network, with these addresses in the place of its own IPAM if there are any. */
function withAddresses(name, addresses = []) {
  const ipam = { type: "static", addresses: addresses.map((address) => ({ address })) };
  return { ...definition(name), ...(addresses.length > 0 ? { ipam } : {}) };
}

// The devices must go with the pod. Half-closed connections keep its namespace, which would still answer ARP.
if (["ADD", "DEL"].includes(process.env.CNI_COMMAND)) {
  for (const [index, entry] of (annotation("k8s.v1.cni.cncf.io/networks") ?? []).entries())
    if (!["ovn-networkobj", "ovn4nfv-k8s-plugin"].includes(entry.name))
      delegate(entry.interface ?? `net${index + 1}`, withAddresses(entry.name, entry.ips));
  for (const entry of annotation("k8s.plugin.opnfv.org/nfn-network")?.interface ?? [])
    delegate(entry.interface, withAddresses(entry.name, entry.ipAddress ? [`${entry.ipAddress}/24`] : []));
}
if (process.env.CNI_COMMAND === "ADD") process.stdout.write(JSON.stringify(prevResult));
