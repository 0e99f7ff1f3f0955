// The settings of services by name: a slice's namespaces, and where the daemon answers DNS.
import * as z from "zod";
import type { Problem } from "../../native/errors/problem.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt, type FieldPath, type Origin } from "../../native/parsing/origin.ts";
import type { SliceOptions } from "./slices.ts";

function parseServiceName(text: string): string | undefined {
  const labels = text.split(".");
  return labels.length === 2 && labels.every(field.isDnsLabel) ? text : undefined;
}

export const serviceName = field.parsedText("SERVICE.NAMESPACE in lower case, such as orders.retail", parseServiceName);

/** Kubernetes keeps these names for itself. No slice may have one. */
export function isSystemNamespace(name: string): boolean {
  return name.startsWith("kube-");
}

const namespaceList = z.array(field.dnsLabel).check(field.atMost(limits.namespacesPerSlice, "namespaces"));

/** Each of the first three that is absent is taken from the slice's WorkerSliceConfig. */
export const serviceFields = {
  namespaces: namespaceList.optional(),
  allowedNamespaces: namespaceList.optional(),
  isolationEnabled: z.boolean().optional(),
  /** Where the addresses that the daemon hands out come from. */
  serviceAddresses: field.ipv4Subnet.optional(),
  /** The names that an alias may have, each with all names under it. */
  aliases: z.array(field.dnsName).check(field.atMost(limits.translationsPerSlice, "names")).default([]),
  spread: z
    .array(field.parsedText("SERVICE.NAMESPACE or *", (text) => (text === "*" ? text : parseServiceName(text))))
    .check(field.atMost(limits.translationsPerSlice, "services"))
    .default([]),
};

export const dns = z
  .object({
    interfaces: z.array(field.deviceName).check(field.atMost(limits.slices, "devices")).optional(),
    port: field.port.default(53),
  })
  .prefault({});

export type DnsOptions = z.infer<typeof dns>;

/** Returns the problems of namespaces that two slices list or that none may, and of named entries that disagree. */
export function serviceClashes(slices: ReadonlyMap<string, SliceOptions>, origin: Origin): Problem[] {
  const problems: Problem[] = [];
  const owners = new Map<string, string>();
  for (const [slice, { namespaces = [], expose }] of slices) {
    const refuse = (path: FieldPath, message: string): unknown =>
      problems.push(problemAt("value-invalid", origin, ["slices", slice, ...path], message));
    for (const [index, namespace] of namespaces.entries()) {
      const owner = owners.get(namespace) ?? slice;
      owners.set(namespace, owner);
      if (isSystemNamespace(namespace))
        refuse(["namespaces", index], `${namespace} is Kubernetes' own. List it under allowedNamespaces instead.`);
      else if (owner !== slice)
        refuse(["namespaces", index], `${namespace} is already in slice ${owner}. A namespace is in one slice.`);
    }
    for (const [index, { name, address }] of expose.entries()) {
      const earlier = expose.slice(0, index).filter((other) => name !== undefined && other.name === name);
      if (earlier.some((other) => other.address !== address))
        refuse(["expose", index], `the entries of ${name ?? ""} differ in address. Give them all the same, or none.`);
      if (earlier.length === limits.portsPerService)
        refuse(["expose", index], `a service has at most ${limits.portsPerService} ports. Remove some.`);
    }
  }
  return problems;
}
