// The kinds of tunnel. Planning, probing and the status go by these values, and not by which kind it is.
import type { TunDevice } from "../../native/converge/state.ts";
import { refusal, type Outcome } from "../../native/errors/problem.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { hasOpenVpnFiles, readOpenVpnProfile } from "../credentials/openvpn-profile.ts";
import type { GatewayType, Profile, Role } from "../credentials/profile.ts";
import { readWireGuardProfile, wireGuardRoleOf } from "../credentials/wireguard-profile.ts";

export type Protocol = "udp" | "tcp";

export interface TunnelKind {
  type: GatewayType;
  device: TunDevice["kind"];
  /** What it adds to each packet on the wire: Ethernet, IPv4, the transport, and its own header and tag. */
  overheadBytes: number;
  /** A client's session follows its routing rule to another WAN, with no handshake. */
  floats: boolean;
  /** A server tells its client when it ends a session. If not, the client only notices silence. */
  announcesEnd: boolean;
  /** Why none of its engines can do `duplicate` and `resend`. Absent if one can. */
  whyNoCopies?: string;
  /** Ends the keys of its paths and its keyring's owner, so that a gateway that changes its type keeps neither. */
  keySuffix: string;
}

const headerBytes = { udp: 14 + 20 + 8, tcp: 14 + 20 + 32 } as const;
const openVpn = { type: "OpenVPN", device: "tun", announcesEnd: true, keySuffix: "" } as const;

/**
 * By type, the kind for each protocol that it can run over. OpenVPN's header is counted as it is between two peers of
 * 2.7. Any other pair has 4 bytes less, and so stays 0.3 % below its ceiling with full packets.
 */
export const tunnelKinds: Record<GatewayType, { udp: TunnelKind; tcp?: TunnelKind }> = {
  OpenVPN: {
    udp: { ...openVpn, overheadBytes: headerBytes.udp + 28, floats: true },
    tcp: { ...openVpn, overheadBytes: headerBytes.tcp + 30, floats: false },
  },
  Wireguard: {
    udp: {
      type: "Wireguard",
      device: "wireguard",
      overheadBytes: headerBytes.udp + 32,
      // wireguard-go keeps sending by the device that it last received on.
      floats: false,
      announcesEnd: false,
      whyNoCopies: "WireGuard sends each packet once. Set multipath to balance or failover, or use OpenVPN",
      keySuffix: "/wireguard",
    },
  },
};

interface Credentials {
  /** For messages. */
  contents: string;
  isFor(secret: Resource): boolean;
  read(secret: Resource, role: Role): Outcome<Profile>;
}

const credentials: Record<GatewayType, Credentials> = {
  OpenVPN: { contents: "OpenVPN's files", isFor: hasOpenVpnFiles, read: readOpenVpnProfile },
  Wireguard: {
    contents: "WireGuard's keys",
    isFor: (secret) => wireGuardRoleOf(secret) !== undefined,
    read: readWireGuardProfile,
  },
};

export const gatewayTypes = ["OpenVPN", "Wireguard"] as const satisfies GatewayType[];

/** Parses and checks the Secret of a gateway of this type and role. One that is for another type gets a problem that says so. */
export function readCredentials(secret: Resource, type: GatewayType, role: Role): Outcome<Profile> {
  const wanted = credentials[type];
  const read = wanted.read(secret, role);
  const other =
    read.value || wanted.isFor(secret) ? undefined : gatewayTypes.find((one) => credentials[one].isFor(secret));
  if (!other) return read;
  const message =
    `it has ${credentials[other].contents}, and the gateway's type is ${type}, which needs ${wanted.contents}. ` +
    "A change of type shows this until both have arrived. " +
    `If it stays, set gatewayType to ${other} at both ends, or make the pair's Secrets again for ${type}. ` +
    "On a hub, that needs a certificate generator that knows the type.";
  return refusal(problemAt("secret-type-mismatch", secret.origin, [], message));
}
