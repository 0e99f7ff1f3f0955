import { basename, join } from "node:path";
import * as z from "zod";
import type { Problem } from "../../native/errors/problem.ts";
import { deviceOptions } from "../../native/net/network.ts";
import * as field from "../../native/parsing/fields.ts";
import { resolveClaim } from "../settings/claim.ts";
import { settingsSchema } from "../settings/schema.ts";
import { usageFile, type StateCopy } from "./copy.ts";
import { drainsCodec } from "./drains.ts";
import { haKeysCodec, keysCodec } from "./keys.ts";
import { failingCodec, namesCodec } from "./health-and-names.ts";
import { noHostMemory, noSourceMemory, type HostMemory, type SiteMemory, type SourceMemory } from "./memory.ts";
import { bodiesOf, resources } from "./resources.ts";
import { exportsCodec, importsCodec, leasesCodec } from "./services.ts";
import { siteCodec } from "./site.ts";
import { mapOf, StateFile, type Codec } from "./state-file.ts";
import { usageCodec } from "./usage.ts";

const sourcesCodec: Codec<SourceMemory> = {
  empty: noSourceMemory,
  schema: z.object({ texts: mapOf(z.string()), files: mapOf(resources) }),
  serialise: ({ texts, files }) => ({ texts: Object.fromEntries(texts), files: bodiesOf(files) }),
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
        z.object({ device: field.deviceName, option: z.enum(deviceOptions), value: z.int() }),
      ]),
    ),
  }),
  serialise: (memory) => memory,
};

/** The state directory. Opening it writes nothing. */
export class Store {
  readonly sources: StateFile<SourceMemory>;
  readonly site: StateFile<SiteMemory>;
  readonly host: StateFile<HostMemory>;
  readonly failingWans: StateFile<typeof failingCodec.empty>;
  readonly keys: StateFile<typeof keysCodec.empty>;
  readonly haKeys: StateFile<typeof haKeysCodec.empty>;
  readonly names: StateFile<typeof namesCodec.empty>;
  readonly usage: StateFile<typeof usageCodec.empty>;
  readonly drains: StateFile<typeof drainsCodec.empty>;
  readonly leases: StateFile<typeof leasesCodec.empty>;
  readonly imports: StateFile<typeof importsCodec.empty>;
  readonly exports: StateFile<typeof exportsCodec.empty>;

  /** `seed` is the copy of the state that the previous pod left. */
  constructor(
    readonly folder: string,
    seed: StateCopy = {},
  ) {
    const open = <Value>(name: string, codec: Codec<Value>): StateFile<Value> =>
      new StateFile(join(folder, name), codec, seed[name]);
    this.sources = open("sources.json", sourcesCodec);
    this.site = open("site.json", siteCodec);
    this.host = open("host.json", hostCodec);
    this.failingWans = open("health.json", failingCodec);
    this.keys = open("keys.json", keysCodec);
    this.haKeys = open("ha.json", haKeysCodec);
    this.names = open("names.json", namesCodec);
    this.usage = open(usageFile, usageCodec);
    this.drains = open("drains.json", drainsCodec);
    this.leases = open("leases.json", leasesCodec);
    this.imports = open("imports.json", importsCodec);
    this.exports = open("exports.json", exportsCodec);
  }

  /**
   * The files for the pod that replaces this one. host.json and health.json are left out, as they are true only of this
   * network namespace. So is exports.json, which changes with every endpoint, and which a new pod reads anew.
   */
  get copy(): StateCopy {
    const optional = [this.drains, this.usage, this.leases, this.imports].filter(({ text }) => text !== undefined);
    const files = [this.sources, this.site, this.keys, this.names, ...optional];
    return Object.fromEntries(files.map(({ path, text }) => [basename(path), text]));
  }

  /** The files that a standby takes from the active gateway, by name. Of site.json it takes only the numbers. */
  get replicated(): Map<string, Pick<StateFile<unknown>, "text" | "emptyText" | "adopt">> {
    const files = [this.keys, this.names, this.drains, this.usage, this.leases, this.imports];
    return new Map(files.map((file) => [basename(file.path), file]));
  }

  get problems(): Problem[] {
    const files = [
      this.sources,
      this.site,
      this.host,
      this.failingWans,
      this.keys,
      this.haKeys,
      this.names,
      this.drains,
    ];
    return [...files, this.usage, this.leases, this.imports, this.exports].flatMap(({ problem }) => problem ?? []);
  }
}
