import { generateKeyPairSync } from "node:crypto";
import type { Role } from "../credentials/profile.ts";

/** Each end's private key, in base64. */
export interface WireGuardKeys extends Record<Role, string> {
  createdAt: string;
}

function newPrivateKey(): string {
  const der = generateKeyPairSync("x25519").privateKey.export({ type: "pkcs8", format: "der" });
  return der.subarray(-32).toString("base64");
}

/** Makes the keys for one pair of sites. No key serves two pairs, so that each pair can be revoked alone. */
export function makeWireGuardKeys(): WireGuardKeys {
  return { Server: newPrivateKey(), Client: newPrivateKey(), createdAt: new Date().toISOString() };
}
