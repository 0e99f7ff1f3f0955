// The elements of the sets that `gateway/slices/plan-services.ts` declares.
import { protocolNumbers } from "../../cnf/match/match.ts";
import type { OwnedElements } from "../../native/converge/set-elements.ts";
import type { Address } from "../../native/net/address.ts";
import { pack, type Packed } from "../../native/nftables/elements.ts";
import { limits } from "../../native/parsing/limits.ts";
import { endpointsByBucket, type Endpoint } from "../slices/endpoints.ts";
import { firstAffinityPlace, firstPlace, type ServiceSets } from "../slices/plan-services.ts";
import type { Forward, Placement } from "./model.ts";

export function packEndpoint({ address, port }: Endpoint): Packed {
  return pack(address, { port });
}

/** Returns the endpoint for each of the forward's places, and the first of those. */
function placesOf({ targets, hasAffinity }: Forward): [first: number, Endpoint[]] {
  if (!hasAffinity || targets.length < 2) return [firstPlace(targets.length), targets];
  return [firstAffinityPlace, endpointsByBucket(targets, limits.endpoints)];
}

function forwardElements(
  sets: ServiceSets,
  list: "served" | "called",
  forwards: readonly Forward[],
): Map<string, Map<Packed, Packed>> {
  const ports = new Map<Packed, Packed>();
  const maps = { tcp: new Map<Packed, Packed>(), udp: new Map<Packed, Packed>() };
  for (const forward of forwards) {
    const { address, protocol, port } = forward;
    const key = pack(address, { protocol: protocolNumbers[protocol] }, { port });
    if (ports.has(key)) continue;
    ports.set(key, "");
    const [first, targets] = placesOf(forward);
    for (const [index, target] of targets.entries())
      maps[protocol].set(pack(address, { port }, { place: first + index }), packEndpoint(target));
  }
  const all = [
    [sets.tcp, maps.tcp],
    [sets.udp, maps.udp],
    [sets[list], ports],
  ] as const;
  return new Map(all.filter(([, elements]) => elements.size > 0).map(([set, elements]) => [set.toString(), elements]));
}

export function addressElements(addresses: Iterable<Address>): Map<Packed, Packed> {
  return new Map([...addresses].map((address) => [pack(address), ""]));
}

export function exportElements(sets: ServiceSets, { forwards, leased }: Placement): OwnedElements {
  return forwardElements(sets, "served", forwards).set(sets.addresses.toString(), addressElements(leased));
}

export function importElements(sets: ServiceSets, forwards: readonly Forward[]): OwnedElements {
  return forwardElements(sets, "called", forwards);
}

/** The elements for the address that peers see on calls to imports. */
export function sourceElements(sets: ServiceSets, source: Address): OwnedElements {
  const byProtocol = [protocolNumbers.tcp, protocolNumbers.udp].map(
    (protocol) => [pack({ protocol }), pack(source)] as const,
  );
  return new Map([
    [sets.source.toString(), new Map(byProtocol)],
    [sets.sources.toString(), addressElements([source])],
  ]);
}
