import { gzipSync } from "node:zlib";
import { createTar } from "nanotar";
import { messageOf } from "../../native/errors/failure.ts";
import { jsonText } from "../../native/process/quoting.ts";

/** By file name. A part gives text, or a value for JSON, or undefined if there is no such thing here. */
export type Parts = Record<string, () => unknown>;

export type SecretDetector = (text: string) => boolean;

export interface Packed {
  bytes: Uint8Array;
  files: string[];
  leftOut: { name: string; reason: string }[];
}

export const withheld = "It seems to hold a key or a token.";

/** A part that fails is named with its reason in contents.json, and the rest is still packed. */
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
  return { bytes: gzipSync(tar), files, leftOut };
}
