declare const checked: unique symbol;
/**
 * A device name that Linux accepts, and that needs no escaping in a quoted nftables string, a file path or OpenVPN's
 * configuration.
 */
export type DeviceName = string & { readonly [checked]: "device" };

export function parseDeviceName(text: string): DeviceName | undefined {
  return /^\w[\w.+-]{0,14}$/.test(text) ? (text as DeviceName) : undefined;
}

export const loopback = "lo" as DeviceName;

export function tunnelDeviceName(pathNumber: number): DeviceName {
  return `slg${pathNumber}` as DeviceName;
}

/** TUN devices with such a name are ours to delete. */
export function isTunnelDeviceName(name: string): boolean {
  return /^slg\d+$/.test(name);
}
