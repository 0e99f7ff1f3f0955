// A pod with no WAN is dialled through a Service. The chart's has only the ports that were known at the last `helm upgrade`.
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { KubeApi } from "../kube/api.ts";
import { kindOf, type KubeObject } from "../kube/objects.ts";
import type { PathStatus, Status } from "../status/types.ts";
import type { DoctorContext } from "./context.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";
import { listObjects } from "./listing.ts";

function leadsHereFromOutside({ spec }: KubeObject, podLabels: ReadonlyMap<string, string>): boolean {
  const selector = dig(spec, "selector");
  const wanted = Object.entries(isMapping(selector) ? selector : {});
  const isExternal = ["NodePort", "LoadBalancer"].includes(digText(spec, "type") ?? "");
  return isExternal && wanted.length > 0 && wanted.every(([key, value]) => podLabels.get(key) === value);
}

function hasPort({ spec }: KubeObject, { port, protocol }: PathStatus): boolean {
  return digList(spec, "ports").some(
    (entry) =>
      (dig(entry, "targetPort") ?? dig(entry, "port")) === port &&
      (digText(entry, "protocol") ?? "TCP") === protocol.toUpperCase(),
  );
}

/** A path that is up is reached somehow, so only those that are down count. */
export function missingPorts(
  { gateways, wans }: Pick<Status, "gateways" | "wans">,
  services: readonly KubeObject[],
  podLabels: ReadonlyMap<string, string>,
): Finding[] {
  const ours = services.filter((service) => leadsHereFromOutside(service, podLabels));
  if (ours.length === 0 && wans.length > 0) return [];
  const names = listed(ours.map(({ metadata }) => metadata.name));
  return gateways.flatMap(({ name, role, paths, peer = "the peer" }) => {
    const missing = paths.filter((path) => path.state === "down" && !ours.some((service) => hasPort(service, path)));
    const [first] = missing;
    if (role !== "Server" || !first) return [];
    const ports = `${first.protocol} port ${missing.map(({ port }) => port).join(", ")}`;
    const { warning, error } = findingsOf("cluster", name);
    const remedy = 'Run "helm upgrade" again, which reads the ports from the pairSecret, or add them to service.ports.';
    return ours.length > 0
      ? error(`${peer} dials ${ports}, which no Service of this pod has: ${names}.`, remedy)
      : warning(`${peer} dials ${ports}, and no NodePort or LoadBalancer Service leads to this pod.`, remedy);
  });
}

/** Checks that the Services that lead to this pod have its servers' ports. */
export async function checkTunnelServices(
  { status, inputs }: DoctorContext,
  api: KubeApi,
  namespace: string,
): Promise<Finding[]> {
  if (!status || !inputs || inputs.podLabels.size === 0) return [];
  const services = await listObjects(api, kindOf("v1", "Service"), namespace);
  return services ? missingPorts(status, services, inputs.podLabels) : [];
}
