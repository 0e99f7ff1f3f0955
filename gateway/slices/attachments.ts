import { contains, familyOf, type Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";

/** A LAN or annotated device that is no WAN. */
export interface InsideDevice {
  name: DeviceName;
  prefixes: Prefix[];
}

export interface SliceClaim {
  name: string;
  localSubnet?: Prefix;
  /** From the settings. */
  chosen?: DeviceName;
  /** The device that it had. It keeps that against a newcomer, and when the device gains another address. */
  former?: DeviceName;
}

export function liesWithin(subnet: Prefix, { prefixes }: InsideDevice): boolean {
  const ipv4 = prefixes.filter((prefix) => familyOf(prefix) === 4);
  return ipv4.length > 0 && ipv4.every((prefix) => contains(subnet, prefix));
}

/** The former attachment, while it is still a LAN with an address in the subnet. */
function keptAttachment({ former, localSubnet }: SliceClaim, devices: readonly InsideDevice[]): DeviceName | undefined {
  const { prefixes } = devices.find(({ name }) => name === former) ?? {};
  return localSubnet && prefixes?.some((prefix) => contains(localSubnet, prefix)) ? former : undefined;
}

/** The device that a slice is attached to, or why none can be picked. */
export function findAttachment(
  slice: SliceClaim,
  all: readonly SliceClaim[],
  devices: readonly InsideDevice[],
): { device?: DeviceName; conflict?: string } {
  if (slice.chosen) return { device: slice.chosen };
  const free = devices.filter(({ name }) => !all.some(({ chosen }) => chosen === name));
  const kept = keptAttachment(slice, free);
  if (kept) return { device: kept };
  const candidatesOf = (claim: SliceClaim): DeviceName[] => {
    const { localSubnet, chosen } = claim;
    const held = keptAttachment(claim, free);
    if (held && !chosen) return [held];
    return localSubnet && !chosen
      ? free.filter((device) => liesWithin(localSubnet, device)).map(({ name }) => name)
      : [];
  };

  const candidates = candidatesOf(slice);
  const [device] = candidates;
  if (!device) return {};
  const remedy = `Set slices.${slice.name}.interface.`;
  if (candidates.length > 1)
    return { conflict: `${candidates.join(" and ")} all lie in the slice's subnet here. ${remedy}` };
  const rival = all.find((other) => other !== slice && candidatesOf(other).includes(device));
  return rival
    ? { conflict: `${device} lies in the subnets of both ${slice.name} and ${rival.name}. ${remedy}` }
    : { device };
}
