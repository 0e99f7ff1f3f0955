import type { Address } from "../net/address.ts";
import type { DeviceName } from "../net/device-name.ts";
import type { DeviceOption } from "../net/network.ts";
import type { Route, Rule } from "../net/routing.ts";
import type { Chain, NamedSet, StageRules } from "../nftables/ruleset.ts";

/** A tunnel's device. */
export interface TunDevice {
  name: DeviceName;
  /** With `wireguard` it is the kernel's WireGuard device or, where the kernel has none, a TUN device for wireguard-go. */
  kind: "tun" | "wireguard";
  mtu: number;
  local: Address;
  peer: Address;
}

export interface XfrmDevice {
  name: DeviceName;
  interfaceId: number;
  mtu: number;
}

/** A value that the host had before us, and gets back from `cleanup`. */
export type HostSetting = { value: number; /** A value that is left as it is. */ unless?: number } & (
  { sysctl: string } | { device: DeviceName; option: DeviceOption }
);

/** One planner's share of what the kernel should hold, whatever the links' health. */
export interface Fragment {
  tunDevices?: TunDevice[];
  xfrmDevices?: XfrmDevice[];
  settings?: HostSetting[];
  routes?: Route[];
  rules?: Rule[];
  stages?: StageRules;
  chains?: Chain[];
  sets?: NamedSet[];
}

/** All fragments merged. `chains` includes the base chains. */
export type KernelState = Required<Omit<Fragment, "stages">>;

export interface Routing {
  routes: Route[];
  rules: Rule[];
}

/** The few entries that follow link health. */
export interface Steering extends Routing {
  policies: Chain[];
  /** Those of `routes` that need the policies, and are put after them. */
  lateRoutes: Route[];
}

export const emptyState: KernelState = {
  tunDevices: [],
  xfrmDevices: [],
  settings: [],
  routes: [],
  rules: [],
  chains: [],
  sets: [],
};
