// A 2022 hub keeps one port and one address of a server, and with no controller nothing reaches the client at all.
// So a server also says them in an annotation, which its client reads.
import * as z from "zod";
import { memoize } from "../../native/collections/memoize.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList } from "../../native/parsing/dig.ts";
import * as field from "../../native/parsing/fields.ts";
import { jsonAnnotation, type KubeObject } from "../kube/objects.ts";

export const endpointsAnnotation = "slicegate/endpoints";

const schema = z.object({ ports: z.array(field.port).min(1), addresses: z.array(z.string()) });
export type Endpoints = z.infer<typeof schema>;

export function portsIn(end: unknown): unknown[] {
  const plural = digList(end, "nodePorts");
  return plural.length > 0 ? plural : [dig(end, "nodePort")].filter(Boolean);
}

function joinEndpoints(gateway: KubeObject, server: KubeObject): KubeObject {
  const key = server === gateway ? "localGatewayConfig" : "remoteGatewayConfig";
  const end = dig(gateway.spec, key);
  const told = schema.safeParse(jsonAnnotation(server, endpointsAnnotation)).data;
  if (!told || !isMapping(end) || !isMapping(gateway.spec)) return gateway;
  const isPlural = digList(end, "nodePorts").length > 0;
  const fits = isPlural
    ? String(portsIn(end)) === String(told.ports)
    : portsIn(end).every((port) => port === told.ports[0]);
  if (!fits) return gateway;
  const addressKey = dig(gateway.spec, "gatewayConnectivityType") === "LoadBalancer" ? "loadBalancerIps" : "nodeIps";
  const addresses =
    server === gateway || told.addresses.length === 0 ? {} : { nodeIp: undefined, [addressKey]: told.addresses };
  return { ...gateway, spec: { ...gateway.spec, [key]: { ...end, nodePorts: told.ports, ...addresses } } };
}

const joined = memoize((gateway: KubeObject) => memoize((server: KubeObject) => joinEndpoints(gateway, server)));

/** The gateway with what its server's annotation adds. Where the spec names other ports, somebody chose those, and they stand. */
export function withEndpoints(gateway: KubeObject, server: KubeObject | undefined): KubeObject {
  return server ? joined(gateway)(server) : gateway;
}
