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

/** TUN and WireGuard devices with such a name are ours to delete. */
export function isTunnelDeviceName(name: string): boolean {
  return /^slg\d+$/.test(name);
}

/** Names an IFB device for what it queues, such as `slgdown1`. */
export function ifbName(purpose: "down" | "up", number: number): DeviceName {
  return `slg${purpose}${number}` as DeviceName;
}

/** IFB devices with such a name are ours to delete. */
export function isIfbName(name: string): boolean {
  return /^slg(down|up)\d+$/.test(name);
}

/** The XFRM interface that policy-based IPsec tunnels share. nftables takes every `slg*` for a slice's tunnel. */
export const kernelIpsecDevice = "ipsec_slg" as DeviceName;
/** The TUN device that strongSwan makes when it encrypts in user space. */
export const userSpaceIpsecDevice = "ipsec0" as DeviceName;

/** Names a route-based IPsec tunnel's device, where its peer's address cannot. */
export function routeBasedDeviceName(number: number): DeviceName {
  return `vti_slg${number}` as DeviceName;
}
