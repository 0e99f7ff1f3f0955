// A WireGuard gateway's Secret, as KubeSlice's generator writes it: this end's private key and the peer's public key.
import { createPrivateKey, createPublicKey, diffieHellman, type KeyObject } from "node:crypto";
import type { Outcome } from "../../native/errors/problem.ts";
import { digText } from "../../native/parsing/dig.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import type { Role } from "./profile.ts";
import { revocationIdOf, revocationMarkOf } from "./revocation.ts";
import { SecretReader } from "./secret-reader.ts";

/** Its keys are in base64, as wg writes them. Never log it or return it from the API. */
export interface WireGuardProfile {
  type: "Wireguard";
  privateKey: string;
  /** Follows from `privateKey`. */
  publicKey: string;
  peerPublicKey: string;
  mtu: number;
  /** When the Secret was made, or 0 if it does not say. It only tells which of two Secrets is the later. */
  validFromMs: number;
  /** A hash of the Secret's revocation mark, if it has one. It is not part of the keys, and a keyring removes it. */
  revocationId?: string;
}

/** The names of a Secret's two entries. */
export const wireGuardFiles = {
  Server: { privateKey: "serverPrivateKeyWgFile", peerPublicKey: "clientPublicKeyWgFile" },
  Client: { privateKey: "clientPrivateKeyWgFile", peerPublicKey: "serverPublicKeyWgFile" },
} as const;

/** `pair` dates a Secret with this, as a WireGuard key has no date of its own. */
export const createdAnnotation = "slicegate/created-at";

/** That of KubeSlice's WireGuard gateway. */
export const wireGuardMtu = 1300;

/** 32 bytes. The last digit has two spare bits, which wg wants to be zero. */
export const wireGuardKeyForm = /^[A-Za-z\d+/]{42}[AEIMQUYcgkosw048]=$/;

const notAKey = "expected a WireGuard key: the 44 characters that wg genkey or wg pubkey prints.";
const notEncoded =
  "under data, a WireGuard key must be encoded in base64 once more. Or move it to stringData as it is.";

/** What comes before the 32 bytes of an X25519 key in DER (RFC 8410). */
const derHeads = { pkcs8: "302e020100300506032b656e04220420", spki: "302a300506032b656e032100" } as const;

function derOf<Type extends keyof typeof derHeads>(
  type: Type,
  key: string,
): { key: Buffer; format: "der"; type: Type } {
  return { key: Buffer.concat([Buffer.from(derHeads[type], "hex"), Buffer.from(key, "base64")]), format: "der", type };
}

function privateKeyObject(privateKey: string): KeyObject {
  return createPrivateKey(derOf("pkcs8", privateKey));
}

/** As `wg pubkey`. */
export function publicKeyOf(privateKey: string): string {
  const der = createPublicKey(privateKeyObject(privateKey)).export({ type: "spki", format: "der" });
  return der.subarray(derHeads.spki.length / 2).toString("base64");
}

/** False for the few public keys, such as all zeros, with which no handshake can be made. */
function canAgree(privateKey: string, peerPublicKey: string): boolean {
  try {
    diffieHellman({
      privateKey: privateKeyObject(privateKey),
      publicKey: createPublicKey(derOf("spki", peerPublicKey)),
    });
    return true;
  } catch {
    return false;
  }
}

/** The end that the Secret is meant for, though it may be unsound. Undefined if it has no private key of WireGuard's. */
export function wireGuardRoleOf(secret: Resource): Role | undefined {
  const reader = new SecretReader(secret);
  return (["Server", "Client"] as const).find((role) => reader.has(wireGuardFiles[role].privateKey));
}

/** A revocation counts too, or a standby would bring revoked keys back from a Secret that has no date. */
function createdMsOf({ body }: Resource): number {
  const time =
    digText(body, "metadata", "annotations", createdAnnotation) ?? digText(body, "metadata", "creationTimestamp");
  return Math.max(...[time, revocationMarkOf(body)].map((text) => Date.parse(text ?? "") || 0));
}

function parseProfile(secret: Resource, role: Role): Outcome<WireGuardProfile> {
  const reader = new SecretReader(secret);
  const files = wireGuardFiles[role];
  const meantFor = wireGuardRoleOf(secret);
  if (meantFor && !reader.has(files.privateKey)) {
    const message = `these are the ${meantFor.toLowerCase()}'s keys, and this gateway is the ${role.toLowerCase()}. Is this the peer's Secret?`;
    reader.refuse(wireGuardFiles[meantFor].privateKey, message);
    return { problems: reader.problems };
  }
  const [privateKey, peerPublicKey] = [files.privateKey, files.peerPublicKey].map((name) => {
    const key = reader.text(name, true)?.trim();
    // To wg, a private key of zeros means that there is none.
    if (key === undefined || (wireGuardKeyForm.test(key) && !/^A+=$/.test(key))) return key;
    reader.refuse(name, wireGuardKeyForm.test(reader.undecoded(name)?.trim() ?? "") ? notEncoded : notAKey);
    return undefined;
  });
  if (!privateKey || !peerPublicKey) return { problems: reader.problems };

  const publicKey = publicKeyOf(privateKey);
  const remedy = "Make the pair's Secrets again.";
  if (peerPublicKey === publicKey || peerPublicKey === privateKey)
    reader.refuse(files.peerPublicKey, `this is this end's own key, and not the peer's. ${remedy}`);
  else if (!canAgree(privateKey, peerPublicKey))
    reader.refuse(files.peerPublicKey, `no private key has this public key. ${remedy}`);
  if (reader.problems.length > 0) return { problems: reader.problems };
  const dates = { validFromMs: createdMsOf(secret), revocationId: revocationIdOf(secret.body) };
  return {
    value: { type: "Wireguard", privateKey, publicKey, peerPublicKey, mtu: wireGuardMtu, ...dates },
    problems: [],
  };
}

const readers = {
  Server: readOnce((secret) => parseProfile(secret, "Server")),
  Client: readOnce((secret) => parseProfile(secret, "Client")),
};

/** Parses and checks the Secret of a gateway with this role. Returns the profile, or the problems that refuse it. */
export function readWireGuardProfile(secret: Resource, role: Role): Outcome<WireGuardProfile> {
  return readers[role](secret);
}
