import { basename, join } from "node:path";
import * as z from "zod";
import type { Address } from "../../native/values/address.ts";
import * as field from "../../native/values/fields.ts";
import type { Problem } from "../../native/values/problem.ts";
import type { Resource } from "../../native/values/resource.ts";
import type { StoredKeys } from "../credentials/keyring.ts";
import { digests } from "../credentials/profile.ts";
import { resolveClaim } from "../settings/claim.ts";
import { settingsSchema } from "../settings/schema.ts";
import { toResources } from "../sources/resources.ts";
import type { StateCopy } from "./copy.ts";
import {
  noHostMemory,
  noSiteMemory,
  noSourceMemory,
  type HostMemory,
  type SiteMemory,
  type SourceMemory,
} from "./memory.ts";
import { StateFile, type Codec } from "./state-file.ts";

function mapOf<Value>(value: z.ZodType<Value>): z.ZodType<Map<string, Value>> {
  return z.record(z.string(), value).transform((record) => new Map(Object.entries(record)));
}

const storedPlace = "the state directory";
const resources = z
  .array(z.unknown())
  .transform((bodies) =>
    bodies.flatMap((value) => toResources({ value, locate: () => storedPlace }, storedPlace).value ?? []),
  );

function bodiesOf(groups: ReadonlyMap<string, Resource[]>): object {
  return Object.fromEntries([...groups].map(([key, group]) => [key, group.map(({ body }) => body)]));
}

const sourcesCodec: Codec<SourceMemory> = {
  empty: noSourceMemory,
  schema: z.object({ texts: mapOf(z.string()), files: mapOf(resources) }),
  serialise: ({ texts, files }) => ({ texts: Object.fromEntries(texts), files: bodiesOf(files) }),
};

const siteCodec: Codec<SiteMemory> = {
  empty: noSiteMemory,
  schema: z.object({
    objects: mapOf(resources),
    identity: z.object({ cluster: z.string().optional(), purpose: z.string().optional() }),
    nextHops: mapOf(field.address),
    attachments: mapOf(field.deviceName),
    allocations: z.record(z.string(), z.record(z.string(), z.int().positive())),
  }),
  serialise: ({ objects, identity, nextHops, attachments, allocations }) => ({
    identity,
    attachments: Object.fromEntries(attachments),
    objects: bodiesOf(objects),
    nextHops: Object.fromEntries(nextHops),
    allocations,
  }),
};

const hostCodec: Codec<HostMemory> = {
  empty: noHostMemory,
  schema: z.object({
    claim: settingsSchema.shape.kernel
      .unwrap()
      .transform((kernel) => resolveClaim({ kernel }).value)
      .optional(),
    formerSettings: z.array(
      z.union([
        z.object({ sysctl: z.string().regex(/^net(\/\w[\w.+-]*)+$/), value: z.int() }),
        z.object({ device: field.deviceName, option: z.enum(["rp_filter", "src_valid_mark"]), value: z.int() }),
      ]),
    ),
  }),
  serialise: (memory) => memory,
};

const failingCodec: Codec<string[]> = {
  empty: [],
  schema: z.object({ failing: z.array(z.string()) }).transform(({ failing }) => failing),
  serialise: (failing) => ({ failing }),
};

/** It goes into OpenVPN's configuration as it stands. */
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
});

const keysCodec: Codec<ReadonlyMap<string, StoredKeys>> = {
  empty: new Map(),
  schema: z.object({ gateways: mapOf(storedKeys) }).transform(({ gateways }) => gateways),
  serialise: (gateways) => ({ gateways: Object.fromEntries(gateways) }),
};

const namesCodec: Codec<ReadonlyMap<string, Address[]>> = {
  empty: new Map(),
  schema: z.object({ names: mapOf(z.array(field.ipv4Address)) }).transform(({ names }) => names),
  serialise: (names) => ({ names: Object.fromEntries(names) }),
};

/** The state directory. Opening it writes nothing. */
export class Store {
  readonly sources: StateFile<SourceMemory>;
  readonly site: StateFile<SiteMemory>;
  readonly host: StateFile<HostMemory>;
  readonly failingWans: StateFile<string[]>;
  readonly keys: StateFile<ReadonlyMap<string, StoredKeys>>;
  readonly names: StateFile<ReadonlyMap<string, Address[]>>;

  /** `seed` is a former pod's copy. */
  constructor(folder: string, seed: StateCopy = {}) {
    const open = <Value>(name: string, codec: Codec<Value>): StateFile<Value> =>
      new StateFile(join(folder, name), codec, seed[name]);
    this.sources = open("sources.json", sourcesCodec);
    this.site = open("site.json", siteCodec);
    this.host = open("host.json", hostCodec);
    this.failingWans = open("health.json", failingCodec);
    this.keys = open("keys.json", keysCodec);
    this.names = open("names.json", namesCodec);
  }

  /** For the pod that replaces this one. The other two files speak of this network namespace alone. */
  get copy(): StateCopy {
    const files = [this.sources, this.site, this.keys, this.names];
    return Object.fromEntries(files.map(({ path, text }) => [basename(path), text]));
  }

  get problems(): Problem[] {
    const files = [this.sources, this.site, this.host, this.failingWans, this.keys, this.names];
    return files.flatMap(({ problem }) => problem ?? []);
  }
}
