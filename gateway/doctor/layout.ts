import { dials } from "../../cnf/ipsec/model.ts";
import { parseAddress, parsePrefix, type Address, type Family, type Prefix } from "../../native/net/address.ts";
import { parseDeviceName, type DeviceName } from "../../native/net/device-name.ts";
import type { Site } from "../site/site.ts";
import type { Protocol } from "../slices/model.ts";
import { isAlwaysTracked } from "../slices/plan-refusals.ts";
import type { Status } from "../status/types.ts";
import type { DoctorContext } from "./context.ts";

export interface Uplink {
  name: string;
  device: DeviceName;
  family: Family;
  nextHop?: Address;
  targets: string[];
}

export interface Tunnel {
  device: string;
  /** The device that attaches the tunnel's slice. */
  attachment?: string;
  isTranslated: boolean;
  /** The slice has `allow` or `share`. */
  isTracked: boolean;
  sharedLans: string[];
  transit: boolean;
  exit: boolean;
  remoteSubnet?: Prefix;
  /** Set for a server. */
  listensOn?: { protocol: Protocol; port: number };
}

/**
 * The site's WANs, inside devices and tunnels. It comes from the daemon's status or, without a daemon, from the inputs.
 */
export interface Layout {
  /** The enabled ones. */
  wans: Uplink[];
  implicitUplink?: string;
  /** LANs and attachments. */
  inside: string[];
  tunnels: Tunnel[];
  ipsec: { device: string; dials: boolean }[];
}

function fromStatus({ wans, interfaces, implicitUplink, gateways, slices, ipsec }: Status): Layout {
  return {
    wans: wans.flatMap(({ name, state, nextHop = "", targets, ...wan }) => {
      const device = parseDeviceName(wan.device);
      const family = wan.family === "ipv4" ? 4 : 6;
      if (!device || state === "disabled") return [];
      return { name, device, family, nextHop: parseAddress(nextHop), targets };
    }),
    implicitUplink,
    ipsec: ipsec?.tunnels.flatMap((one) => (one.device ? { device: one.device, dials: one.dials } : [])) ?? [],
    inside: interfaces.filter(({ role }) => role !== "wan").map(({ name }) => name),
    tunnels: gateways.flatMap(({ paths, role, remoteSubnet = "", slice: sliceName }) => {
      const slice = slices.find(({ name }) => name === sliceName);
      const shares = slice?.share ?? [];
      return paths.map(({ device, protocol, port }) => ({
        device,
        attachment: slice?.interface,
        isTranslated: slice !== undefined && slice.expose.length + slice.reach.length + slice.services.known > 0,
        isTracked: slice?.allowEntries !== undefined || shares.length > 0,
        sharedLans: shares.flatMap(({ interfaces }) => interfaces),
        transit: slice?.transit ?? false,
        exit: slice?.exit ?? false,
        remoteSubnet: parsePrefix(remoteSubnet),
        listensOn: role === "Server" ? { protocol, port } : undefined,
      }));
    }),
  };
}

function fromSite({ multiWan, roles, paths, translations, ipsec }: Site): Layout {
  return {
    wans: multiWan.wans.flatMap((wan) => (wan.enabled ? { ...wan, targets: wan.tracking.targets } : [])),
    implicitUplink: roles.implicitUplinks[0],
    ipsec: ipsec.tunnels.map((tunnel) => ({ device: tunnel.device, dials: dials(tunnel) })),
    inside: [...roles.lans, ...roles.attachments],
    tunnels: paths.map(({ device, slice, port, pairing: { role, protocol, remote } }) => ({
      device,
      attachment: slice.attachment,
      isTranslated: translations.some((translation) => translation.slice === slice),
      isTracked: slice.topology !== undefined && isAlwaysTracked(slice.topology),
      sharedLans: slice.topology?.shares.flatMap(({ devices }) => devices) ?? [],
      transit: slice.topology?.transit ?? false,
      exit: slice.topology?.exit !== undefined,
      remoteSubnet: remote.subnet,
      listensOn: role === "Server" ? { protocol, port } : undefined,
    })),
  };
}

export function layoutOf({ status, site }: DoctorContext): Layout | undefined {
  return status ? fromStatus(status) : site && fromSite(site);
}
