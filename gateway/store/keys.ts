// The formats of the files that hold keys: keys.json and ha.json.
import * as z from "zod";
import type { StoredKeys } from "../credentials/keyring.ts";
import { digests } from "../credentials/openvpn-profile.ts";
import type { GatewayType, Profile } from "../credentials/profile.ts";
import { wireGuardKeyForm } from "../credentials/wireguard-profile.ts";
import { mapOf, type Codec } from "./state-file.ts";

/** Checked strictly, because the text goes into OpenVPN's configuration unchanged. */
const pem = z.string().regex(/^(-----BEGIN [\w ]+-----\n[\w+/=\n]+-----END [\w ]+-----\n)+$/);
const openVpnProfile = z.object({
  type: z.literal("OpenVPN").default("OpenVPN"),
  ca: pem,
  certificate: pem,
  privateKey: pem,
  tlsAuthKey: pem,
  keyDirection: z.literal([0, 1]).optional(),
  digest: z.enum(digests),
  mtu: z.int(),
  commonName: z.string().optional(),
  validFromMs: z.number(),
  validUntilMs: z.number(),
});
const wireGuardKey = z.string().regex(wireGuardKeyForm);
const wireGuardProfile = z.object({
  type: z.literal("Wireguard"),
  privateKey: wireGuardKey,
  publicKey: wireGuardKey,
  peerPublicKey: wireGuardKey,
  mtu: z.int(),
  validFromMs: z.number(),
});

function storedKeys(profile: z.ZodType<Profile>): z.ZodType<Map<string, StoredKeys>> {
  return mapOf(
    z.object({
      owner: z.string(),
      sets: z.array(z.object({ profile, supersededMs: z.number().optional() })),
      ports: z.record(z.string(), z.int()),
      working: z.int().optional(),
      revocationId: z.string().optional(),
      removedMs: z.number().optional(),
    }),
  );
}

function typeOf({ sets }: StoredKeys): GatewayType | undefined {
  return sets[0]?.profile.type;
}

/** WireGuard's keys have a field of their own, so a release that does not know them still opens the others. */
export const keysCodec: Codec<ReadonlyMap<string, StoredKeys>> = {
  empty: new Map(),
  schema: z
    .object({ gateways: storedKeys(openVpnProfile), wireGuard: storedKeys(wireGuardProfile).optional() })
    .transform(({ gateways, wireGuard = [] }) => new Map([...gateways, ...wireGuard])),
  serialise(all) {
    const wireGuard = [...all].filter(([, keys]) => typeOf(keys) === "Wireguard");
    return {
      gateways: Object.fromEntries([...all].filter(([, keys]) => typeOf(keys) !== "Wireguard")),
      wireGuard: wireGuard.length > 0 ? Object.fromEntries(wireGuard) : undefined,
    };
  },
};

/** The format of ha.json: what `ha.keyFile` has held, newest first. A key has at least 16 bytes. */
export const haKeysCodec: Codec<readonly string[]> = {
  empty: [],
  schema: z.object({ keys: z.array(z.base64().min(24)).max(2) }).transform(({ keys }) => keys),
  serialise: (keys) => ({ keys }),
};
