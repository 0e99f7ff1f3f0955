// What all kinds of tunnel have in common in their keys.
import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { OpenVpnProfile } from "./openvpn-profile.ts";
import type { WireGuardProfile } from "./wireguard-profile.ts";

export type Role = "Server" | "Client";

/** The keys and parameters that a tunnel takes from its Secret. Never log it or return it from the API. */
export type Profile = OpenVpnProfile | WireGuardProfile;

/** A WorkerSliceGateway's `gatewayType`, in KubeSlice's spelling. */
export type GatewayType = Profile["type"];

/** The parts that both ends of a pair have, and those that only this end has. */
function partsOf(profile: Profile): { shared: string[]; own: unknown[] } {
  if (profile.type === "Wireguard")
    return { shared: [profile.publicKey, profile.peerPublicKey].sort(), own: [profile.privateKey] };
  const { ca, tlsAuthKey, digest, certificate, privateKey, keyDirection, mtu } = profile;
  return {
    shared: [...ca.split(/(?<=END CERTIFICATE-----\n)/).sort(), tlsAuthKey, digest],
    own: [certificate, privateKey, keyDirection, mtu],
  };
}

/** Whether a tunnel would run the same with both. */
export function areSameKeys(one: Profile, other: Profile): boolean {
  return isDeepStrictEqual(partsOf(one), partsOf(other));
}

/** The same at both ends of a pair, and different for keys that cannot talk to each other. */
export function pairIdOf(profile: Profile): number {
  return createHash("sha256").update(partsOf(profile).shared.join()).digest().readUInt32BE();
}

/** The profile without what its Secret says beside the keys. */
export function keysOf(profile: Profile): Profile {
  const keys = { ...profile };
  delete keys.revocationId;
  if (keys.type !== "Wireguard") delete keys.upstreamPushes;
  return keys;
}

/** Undefined for keys that never expire. */
export function expiryMsOf(profile: Profile): number | undefined {
  return profile.type === "Wireguard" ? undefined : profile.validUntilMs;
}
