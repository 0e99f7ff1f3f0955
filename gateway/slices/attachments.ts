import { contains, familyOf, type Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";

/** A LAN, or an annotated device that is not a WAN. */
export interface InsideDevice {
  name: DeviceName;
  prefixes: Prefix[];
}

/** What `findAttachment` needs to know of a slice. */
export interface AttachmentRequest {
  name: string;
  localSubnet?: Prefix;
  /** The slice's `interface` in the settings. */
  chosen?: DeviceName;
  /**
   * The device that the slice was attached to. The slice keeps it even if a new device also fits, or if the device
   * gains another address.
   */
  previous?: DeviceName;
}

/** Whether the device has IPv4 addresses, and all of them are in the subnet. */
export function liesWithin(subnet: Prefix, { prefixes }: InsideDevice): boolean {
  const ipv4 = prefixes.filter((prefix) => familyOf(prefix) === 4);
  return ipv4.length > 0 && ipv4.every((prefix) => contains(subnet, prefix));
}

/** Returns the previous attachment, if it is still an inside device with an address in the slice's local subnet. */
function keptAttachment(
  { previous, localSubnet }: AttachmentRequest,
  devices: readonly InsideDevice[],
): DeviceName | undefined {
  const { prefixes } = devices.find(({ name }) => name === previous) ?? {};
  return localSubnet && prefixes?.some((prefix) => contains(localSubnet, prefix)) ? previous : undefined;
}

/**
 * Chooses the device to attach a slice to: the one in the settings, else the previous one, else the only one that lies
 * within the slice's local subnet. Returns `conflict` if several devices fit or another slice wants the same one, and
 * neither field if none fits.
 */
export function findAttachment(
  slice: AttachmentRequest,
  all: readonly AttachmentRequest[],
  devices: readonly InsideDevice[],
): { device?: DeviceName; conflict?: string } {
  if (slice.chosen) return { device: slice.chosen };
  const free = devices.filter(({ name }) => !all.some(({ chosen }) => chosen === name));
  const kept = keptAttachment(slice, free);
  if (kept) return { device: kept };
  const candidatesOf = (request: AttachmentRequest): DeviceName[] => {
    const { localSubnet, chosen } = request;
    const held = keptAttachment(request, free);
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
