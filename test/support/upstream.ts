import { existsSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import ava from "ava";

const folder = resolve(process.env.UPSTREAM_DATA ?? "../shared/upstream");

/** `test`, for tests that read other projects' own files. */
export const conformance = existsSync(folder)
  ? ava
  : (title, body) => ava.skip(`${title} (skipped: set UPSTREAM_DATA to a folder of upstream's files)`, body);

export function upstreamPath(...parts) {
  return join(folder, ...parts);
}

export function upstreamText(...parts) {
  return readFileSync(upstreamPath(...parts), "utf8");
}
