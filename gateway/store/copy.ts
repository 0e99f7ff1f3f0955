// A copy of the state files that a replacement pod needs, packed into one value of a Secret.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { brotliCompress, brotliDecompressSync, constants } from "node:zlib";
import * as z from "zod";

/** Each state file's text, by its name. The texts carry their own format numbers. */
export type StateCopy = Partial<Record<string, string>>;

export const copyKey = "state.json.br";
export const importsFile = "imports.json";
export const usageFile = "usage.json";
const maxPackedBytes = 1024 * 1024;
const maxUnpackedBytes = 64 * 1024 * 1024;

/** Compresses the copy, as a Secret holds only 1 MiB. The files repeat each other, so a large window helps. */
export function packCopy(copy: StateCopy): Promise<Buffer> {
  const params = { [constants.BROTLI_PARAM_QUALITY]: 5, [constants.BROTLI_PARAM_LGWIN]: 22 };
  return promisify(brotliCompress)(JSON.stringify(copy), { params });
}

/**
 * Packs the copy within what a Secret holds, if leaving out the files of services does that. Peers decide how large
 * those are, and must not be able to crowd out the keys.
 */
export async function packWithinSecret(copy: StateCopy): Promise<{ packed: Buffer; leftOut: string[] }> {
  const leftOut: string[] = [];
  let packed = await packCopy(copy);
  for (const name of [importsFile, "leases.json"]) {
    if (packed.length <= maxPackedBytes) break;
    leftOut.push(name);
    packed = await packCopy(Object.fromEntries(Object.entries(copy).filter(([key]) => !leftOut.includes(key))));
  }
  return { packed, leftOut };
}

/**
 * Reads the copy from `folder`, where the Secret is mounted. Returns an empty copy if there is none, as at a first
 * start, and undefined if it is damaged or cannot be read.
 */
export function readCopy(folder: string): StateCopy | undefined {
  try {
    const packed = readFileSync(join(folder, copyKey));
    const text = brotliDecompressSync(packed, { maxOutputLength: maxUnpackedBytes }).toString();
    return z.record(z.string(), z.string()).parse(JSON.parse(text));
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ENOENT" ? {} : undefined;
  }
}
