import { createHash } from "node:crypto";
import { addressAt, hostOf, knownPrefix, lengthOf, prefixFrom, type Prefix } from "../../native/net/address.ts";
import type { Allocator } from "../../native/net/allocator.ts";
import { markWithin, numberWithin, packetMark, type Claim, type Mark } from "../../native/net/claim.ts";
import { tunnelDeviceName } from "../../native/net/device-name.ts";
import { limits } from "../../native/parsing/limits.ts";
import { lowerCeiling } from "../../tc/profile.ts";
import type { Gateway, NumberedSlice, Path, Protocol, Slice } from "./model.ts";
import { plainAllowed } from "./topology/allowed.ts";

export const linkLocalRange = knownPrefix("169.254.64.0/18");
const firstSliceTable = 100;
const firstPathMark = 0x200;
/** TCP and UDP have separate marks, so that only UDP flows need to be flushed when their target changes. */
const firstTranslatedMarks = { tcp: 0x100, udp: 0x600 } as const;
/**
 * The ports for a server that is given none. The range lies below node ports, those of `pair` and the kernel's
 * ephemeral ports. It is wide because upstream's clients cannot dial the same port number at two servers.
 */
const chosenPorts = { first: 10_000, count: 19_999 } as const;

export function sliceConnectionMark(claim: Claim, { number }: NumberedSlice): Mark {
  return markWithin(claim.sliceMarkMask, number);
}

/** The mark of the slice's packets. */
export function sliceMark(claim: Claim, slice: NumberedSlice): Mark {
  return packetMark(claim, sliceConnectionMark(claim, slice));
}

/** The connection mark of what `expose` and `reach` translate. */
export function translatedMark(claim: Claim, { number }: NumberedSlice, protocol: Protocol): Mark {
  return markWithin(claim.sliceMarkMask, firstTranslatedMarks[protocol] + number);
}

/** The connection mark of a TCP connection that tracking first saw from its server. The slice's zone tells whose it is. */
export function reversedMark(claim: Claim): Mark {
  return markWithin(claim.sliceMarkMask, 0x7ff);
}

/** The packet mark of the slice that a connection's mark names, if it names one. */
export function sliceMarkOfConnection(claim: Claim, connectionMark: number): Mark | undefined {
  const value = numberWithin(claim.sliceMarkMask, connectionMark);
  const number = [0, ...Object.values(firstTranslatedMarks)]
    .map((first) => value - first)
    .find((candidate) => candidate >= 1 && candidate <= limits.slices);
  return number === undefined ? undefined : packetMark(claim, markWithin(claim.sliceMarkMask, number));
}

export function pathMark(claim: Claim, { number }: Path): Mark {
  return packetMark(claim, markWithin(claim.sliceMarkMask, firstPathMark + number));
}

export function sliceTable(claim: Claim, { number }: NumberedSlice): number {
  return claim.firstTable + firstSliceTable + number;
}

/** A number from 1 to `count` that follows from the key alone. */
export function hashedChoice(key: string, count: number): number {
  return (createHash("sha256").update(key).digest().readUInt32BE() % count) + 1;
}

function firstChoiceOfPort(key: string): number {
  return hashedChoice(key, chosenPorts.count);
}

/** Returns the part of a client's subnet that upstream's server lets through, which is at most the first /24. */
export function upstreamBlock(localSubnet: Prefix): Prefix {
  return prefixFrom(hostOf(localSubnet), Math.max(24, lengthOf(localSubnet)));
}

/**
 * Returns the port that replaces `old`, and is not in `taken`. A gateway alternates between two fixed pairs of ports,
 * so that a NAT in front of it can forward all four.
 */
export function sparePort(gatewayKey: string, old: number, taken: readonly number[]): number {
  const candidate = (place: number): number => chosenPorts.first + firstChoiceOfPort(`${gatewayKey}/${place}`);
  const oldPlace = [0, 1, 2, 3].find((place) => candidate(place) === old) ?? 0;
  for (let place = (oldPlace + 2) % 4; ; place++) if (!taken.includes(candidate(place))) return candidate(place);
}

/** What upstream would call the path's Deployment: the gateway, an instance and a generation. */
export function deploymentName({ pairing, slot }: Path): string {
  return `${pairing.local.gatewayName}-${slot % 2}-${Math.floor(slot / 2)}`;
}

/** Gives each slice a number. A slice keeps the number that it had in the previous plan. */
export function numberSlices(slices: readonly Slice[], allocator: Allocator): NumberedSlice[] {
  const numberOf = allocator.assign(
    "slices",
    limits.slices,
    slices.map(({ name }) => name),
  );
  return slices.map((slice) => ({ number: numberOf(slice.name), ...slice }));
}

/**
 * Returns one path for each port of each ready gateway, with its number, device and link-local addresses. A server that
 * is given no ports gets two from `chosenPorts`.
 */
export function numberPaths(
  gateways: readonly Gateway[],
  slices: readonly NumberedSlice[],
  allocator: Allocator,
): Path[] {
  const running = gateways.flatMap(({ key, subject, readiness, allowed, peerCeilingKbps = 0, slice: name }) => {
    const slice = slices.find((candidate) => candidate.name === name);
    return readiness.state === "ready" && slice
      ? [
          {
            gatewayKey: key,
            subject,
            pairing: readiness.pairing,
            allowed: allowed ?? plainAllowed(readiness.pairing),
            ceilingKbps: lowerCeiling(slice.qos.ceilingKbps, peerCeilingKbps),
            slice,
          },
        ]
      : [];
  });
  const portKeys = (gatewayKey: string): string[] => [0, 1].map((id) => `${gatewayKey}/${id}`);
  const givenPorts = new Set(running.flatMap(({ pairing }) => (pairing.role === "Server" ? pairing.ports : [])));
  const portOf = allocator.assign(
    "ports",
    chosenPorts.count,
    running.flatMap(({ gatewayKey, pairing }) => (pairing.ports.length === 0 ? portKeys(gatewayKey) : [])),
    {
      firstChoice: firstChoiceOfPort,
      isTaken: (number) => givenPorts.has(chosenPorts.first + number),
    },
  );
  const paths = running.flatMap((gateway) => {
    const given = gateway.pairing.ports;
    const ports = given.length > 0 ? given : portKeys(gateway.gatewayKey).map((key) => chosenPorts.first + portOf(key));
    const slotOf = allocator.assign(`slots/${gateway.gatewayKey}`, limits.pathsPerGateway, ports.map(String));
    // A gateway that moves to another slice or type gets new devices, so its old tunnels never meet the new rules.
    return ports.map((port, id) => ({
      id,
      port,
      slot: slotOf(String(port)) - 1,
      mtu: Math.min(gateway.pairing.profile.mtu, gateway.slice.mtu ?? Infinity),
      key: `${gateway.slice.name}/${gateway.gatewayKey}/${port}${gateway.pairing.kind.keySuffix}`,
      ...gateway,
    }));
  });
  const numberOf = allocator.assign(
    "paths",
    limits.gateways * limits.pathsPerGateway,
    paths.map(({ key }) => key),
  );
  return paths.map((path) => {
    const number = numberOf(path.key);
    const linkLocal = {
      local: addressAt(linkLocalRange, 4 * number + 1),
      peer: addressAt(linkLocalRange, 4 * number + 2),
    };
    return { number, device: tunnelDeviceName(number), linkLocal, ...path };
  });
}

export function pathsByGateway(paths: readonly Path[]): ReadonlyMap<string, readonly Path[]> {
  const grouped = new Map<string, Path[]>();
  for (const path of paths) grouped.set(path.gatewayKey, [...(grouped.get(path.gatewayKey) ?? []), path]);
  return grouped;
}

/** Where upstream's sidecar serves gRPC, on the tunnel address. */
export const peerStatusPort = 5000;
/** The source ports of a speed test's connections to that port. */
export const speedtestPorts = { first: 5001, last: 5064 } as const;
