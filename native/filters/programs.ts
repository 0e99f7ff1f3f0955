// The programs that list packet filters. None of these calls changes anything.
import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { constants } from "node:os";
import { promisify } from "node:util";
import { errnoOf, Failure, reasonOf } from "../errors/failure.ts";
import type { Family } from "../net/address.ts";
import { programEnvironment } from "../process/environment.ts";

export type Backend = "nft" | "legacy";

async function outputOf(program: string, ...args: string[]): Promise<string> {
  const options = { env: programEnvironment(), maxBuffer: 256 * 1024 * 1024, timeout: 30_000 };
  try {
    return (await promisify(execFile)(program, args, options)).stdout;
  } catch (error) {
    if (errnoOf(error) === constants.errno.ENOENT) throw new Failure(`${program} is not installed`);
    const said = (error as { stderr?: string }).stderr?.trim().split("\n", 1).join();
    throw new Failure(`${program} failed: ${said || reasonOf(error)}`);
  }
}

export function listRuleset(format: "text" | "json"): Promise<string> {
  return outputOf("nft", ...(format === "json" ? ["--json"] : []), "list", "ruleset");
}

/** The kernel goes through the whole transaction, loading the modules that it needs, and then drops it. */
export async function rehearse(commands: string): Promise<void> {
  await outputOf("nft", "--check", commands);
}

export function iptablesProgram(family: Family, backend?: Backend): string {
  return `${family === 4 ? "iptables" : "ip6tables"}${backend ? `-${backend}` : ""}`;
}

/** With no table named, it lists those that exist, and makes none. */
export function saveIptables(family: Family, backend: Backend): Promise<string> {
  return outputOf(`${iptablesProgram(family, backend)}-save`);
}

/** The tables of legacy iptables in this namespace. nft does not see them. */
export function legacyTables(family: Family): string[] {
  const file = `/proc/net/${family === 4 ? "ip" : "ip6"}_tables_names`;
  try {
    return existsSync(file) ? readFileSync(file, "utf8").split("\n").filter(Boolean) : [];
  } catch (error) {
    throw new Failure(`${file} cannot be read: ${reasonOf(error)}`);
  }
}
