import { gzipSync } from "node:zlib";
import { createTar } from "nanotar";
import { messageOf } from "../../native/errors/failure.ts";
import { jsonText } from "../../native/process/quoting.ts";

const recordBytes = 10_240;

/** The archive's files by name. Each function returns text, a value to write as JSON, or undefined to omit the file. */
export type Parts = Record<string, () => unknown>;

export type SecretDetector = (text: string) => boolean;

export interface Packed {
  bytes: Uint8Array;
  files: string[];
  leftOut: { name: string; reason: string }[];
}

export const withheld = "It seems to hold a key or a token.";

/**
 * Builds a .tar.gz of the parts, under `folder`. A part that throws or seems to hold a secret is left out, and
 * contents.json says why.
 */
export async function pack(folder: string, parts: Parts, holdsSecret: SecretDetector): Promise<Packed> {
  const made = await Promise.all(
    Object.entries(parts).map(async ([name, make]): Promise<{ name: string; text?: string; reason?: string }> => {
      try {
        const value = await make();
        if (value === undefined) return { name };
        const text = typeof value === "string" ? value.trimEnd() : jsonText(value);
        return holdsSecret(text) ? { name, reason: withheld } : { name, text };
      } catch (error) {
        return { name, reason: holdsSecret(messageOf(error)) ? withheld : messageOf(error) };
      }
    }),
  );
  const kept = made.flatMap(({ name, text }) => (text === undefined ? [] : { name, text }));
  const leftOut = made.flatMap(({ name, reason }) => (reason === undefined ? [] : { name, reason }));
  const files = ["contents.json", ...kept.map(({ name }) => name)];
  const entries = [{ name: "contents.json", text: jsonText({ files, leftOut }) }, ...kept];
  const tar = createTar(
    entries.map(({ name, text }) => ({ name: `${folder}/${name}`, data: `${text}\n` })),
    { attrs: { mode: "644", uid: 0, gid: 0 } },
  );
  // An archive must end with two zero blocks. nanotar only pads its last record, which can leave fewer, so one more follows.
  return { bytes: gzipSync(Buffer.concat([tar, Buffer.alloc(recordBytes)])), files, leftOut };
}
