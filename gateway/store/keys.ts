// The formats of the files that hold keys: keys.json and ha.json.
import * as z from "zod";
import type { StoredKeys } from "../credentials/keyring.ts";
import { digests } from "../credentials/profile.ts";
import { mapOf, type Codec } from "./state-file.ts";

/** Checked strictly, because the text goes into OpenVPN's configuration unchanged. */
const pem = z.string().regex(/^(-----BEGIN [\w ]+-----\n[\w+/=\n]+-----END [\w ]+-----\n)+$/);
const profile = z.object({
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
const storedKeys = z.object({
  owner: z.string(),
  sets: z.array(z.object({ profile, supersededMs: z.number().optional() })),
  ports: z.record(z.string(), z.int()),
  working: z.int().optional(),
  revocationId: z.string().optional(),
  removedMs: z.number().optional(),
});

export const keysCodec: Codec<ReadonlyMap<string, StoredKeys>> = {
  empty: new Map(),
  schema: z.object({ gateways: mapOf(storedKeys) }).transform(({ gateways }) => gateways),
  serialise: (gateways) => ({ gateways: Object.fromEntries(gateways) }),
};

/** The format of ha.json: what `ha.keyFile` has held, newest first. A key has at least 16 bytes. */
export const haKeysCodec: Codec<readonly string[]> = {
  empty: [],
  schema: z.object({ keys: z.array(z.base64().min(24)).max(2) }).transform(({ keys }) => keys),
  serialise: (keys) => ({ keys }),
};
