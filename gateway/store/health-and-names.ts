// The formats of health.json and names.json.
import * as z from "zod";
import type { Address, Family } from "../../native/net/address.ts";
import * as field from "../../native/parsing/fields.ts";
import { mapOf, type Codec } from "./state-file.ts";

export const failingCodec: Codec<string[]> = {
  empty: [],
  schema: z.object({ failing: z.array(z.string()) }).transform(({ failing }) => failing),
  serialise: (failing) => ({ failing }),
};

const targetPrefix = "target/";

/** The key under which a probe target's addresses are stored. It cannot clash with a host name, which has no slash. */
export function targetKey(name: string, family: Family): string {
  return `${targetPrefix}ipv${family}/${name}`;
}

export function isTargetKey(key: string): boolean {
  return key.startsWith(targetPrefix);
}

/** In the file, probe targets have their own field, because `names` may hold only IPv4 addresses. */
export const namesCodec: Codec<ReadonlyMap<string, Address[]>> = {
  empty: new Map(),
  schema: z
    .object({ names: mapOf(z.array(field.ipv4Address)), targets: mapOf(z.array(field.address)).optional() })
    .transform(({ names, targets = [] }) => new Map([...names, ...targets])),
  serialise(all) {
    const targets = [...all].filter(([key]) => isTargetKey(key));
    return {
      names: Object.fromEntries([...all].filter(([key]) => !isTargetKey(key))),
      targets: targets.length > 0 ? Object.fromEntries(targets) : undefined,
    };
  },
};
