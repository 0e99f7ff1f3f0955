// The part of the state that a pod's replacement needs, as one value of a Secret.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { brotliCompress, brotliDecompressSync, constants } from "node:zlib";
import * as z from "zod";

/** Each state file's text, by its name. The texts carry their own format numbers. */
export type StateCopy = Partial<Record<string, string>>;

export const copyKey = "state.json.br";
const mostUnpackedBytes = 64 * 1024 * 1024;

/** A Secret holds 1 MiB. The files repeat each other, which a wide window makes use of. */
export function packCopy(copy: StateCopy): Promise<Buffer> {
  const params = { [constants.BROTLI_PARAM_QUALITY]: 5, [constants.BROTLI_PARAM_LGWIN]: 22 };
  return promisify(brotliCompress)(JSON.stringify(copy), { params });
}

/** `folder` is the Secret, mounted, which is empty at a first start. Undefined if it is damaged. */
export function readCopy(folder: string): StateCopy | undefined {
  try {
    const packed = readFileSync(join(folder, copyKey));
    const text = brotliDecompressSync(packed, { maxOutputLength: mostUnpackedBytes }).toString();
    return z.record(z.string(), z.string()).parse(JSON.parse(text));
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ENOENT" ? {} : undefined;
  }
}
