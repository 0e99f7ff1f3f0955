// What services by name and isolation do with a connection's first packet, for `explain`.
import { protocolNumbers } from "../../../cnf/match/match.ts";
import type { Packet } from "../../../cnf/match/evaluate.ts";
import type { Address } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import type { Forward, Service } from "../../services/model.ts";
import type { Site } from "../../site/site.ts";
import { sparedDevices } from "../../slices/plan-isolation.ts";
import type { Directory } from "./directory.ts";

export type ExplainedServices = Pick<Directory, "catalog" | "askers" | "clusterIp">;

export interface Match {
  service: Service;
  forward: Forward;
}

function takes({ address, protocol, port }: Forward, packet: Packet): boolean {
  return (
    address === packet.destination && protocolNumbers[protocol] === packet.protocol && port === packet.destinationPort
  );
}

/** Returns the export of this site that the packet is for, in that slice. */
export function findExport({ catalog }: ExplainedServices, slice: string, packet: Packet): Match | undefined {
  for (const service of catalog.services.values()) {
    const forward = service.slice === slice ? service.placement?.forwards.find((one) => takes(one, packet)) : undefined;
    if (forward) return { service, forward };
  }
  return undefined;
}

/** Returns the import that the packet is for: at this pod's port, or at the address of the Service that leads there. */
export function findImport(services: ExplainedServices, packet: Packet): Match | undefined {
  for (const service of services.catalog.services.values())
    for (const { name, ports, forwards } of service.derived) {
      const isDialled = services.clusterIp(`${service.namespace}/${name}`) === packet.destination;
      const dialled = ports.find(
        ({ port }) =>
          port.port === packet.destinationPort &&
          protocolNumbers[port.protocol === "UDP" ? "udp" : "tcp"] === packet.protocol,
      );
      const forward = forwards.find((one) => takes(one, packet) || (isDialled && one.port === dialled?.podPort));
      if (forward) return { service, forward };
    }
  return undefined;
}

/** Says where a match leads, as a sentence. */
export function describeMatch({ service: { name, namespace, sites, isSpread }, forward: { targets } }: Match): string {
  const subject = `It is for the service ${name}.${namespace}`;
  const [first] = targets;
  if (!first) return `${subject}, which has no ready endpoint at a site that can be reached.`;
  const site = sites.find(({ offer }) => offer.endpoints.some(({ address }) => address === first.address))?.site;
  const others = new Set(targets.map(({ address, port }) => `${address}:${port}`)).size - 1;
  const choice = others > 0 ? `, or to one of ${others} more${isSpread ? ", as it is spread" : ""}` : "";
  return `${subject}, so it goes on to ${first.address}:${first.port} at ${site ?? "this site"}${choice}.`;
}

/** Says why isolation keeps this address, on this device, out of the slice. Undefined if it does not. */
export function whyIsolated(
  { askers }: ExplainedServices,
  site: Site,
  slice: string,
  device: DeviceName | undefined,
  address: Address,
): string | undefined {
  const isolation = site.isolations.find((one) => one.slice.name === slice);
  if (!isolation || !device || sparedDevices(isolation).includes(device) || askers?.isAdmitted(slice, address))
    return undefined;
  return `Slice ${slice} is isolated, and ${address} is no pod of its namespaces or of allowedNamespaces.`;
}
