import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { writeWhole } from "../../../deploy/lab/site.ts";
import { makePairKeys } from "../../../gateway/pair/certificates.ts";
import { gatewayName } from "../../../gateway/pair/layout.ts";

const month = new Date().toISOString().slice(0, 7);
const folder = new URL(`../../../.cache/bench-keys/${month}`, import.meta.url).pathname;

/** A pair's keys. Making those of hundreds takes minutes, so the runs of one month share them. */
export async function keysOf({ slice }, { server, client }) {
  const names = [gatewayName(slice, server, client), gatewayName(slice, client, server)];
  const file = join(folder, `${names[0]}.json`);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  if (!existsSync(file)) writeWhole(file, JSON.stringify(await makePairKeys(...names, 365)));
  return JSON.parse(readFileSync(file, "utf8"));
}
