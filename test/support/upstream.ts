import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import ava from "ava";
import { readDocuments } from "./lab.ts";

const folder = resolve(process.env.UPSTREAM_DATA ?? "../shared/upstream");

export const hasUpstream = existsSync(folder);

/** `test`, for tests that read other projects' own files. */
export const conformance = hasUpstream
  ? ava.serial
  : (title, body) => ava.skip(`${title} (skipped: set UPSTREAM_DATA to a folder of upstream's files)`, body);

export function upstreamPath(...parts) {
  return join(folder, ...parts);
}

export function crdsIn(subfolder) {
  return readdirSync(upstreamPath(subfolder))
    .flatMap((name) => readDocuments(upstreamPath(subfolder, name)))
    .filter(Boolean);
}

export function upstreamText(...parts) {
  return readFileSync(upstreamPath(...parts), "utf8");
}
