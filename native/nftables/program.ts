import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync } from "node:fs";
import { Failure, messageOf } from "../errors/failure.ts";
import type { Address } from "../net/address.ts";
import { programEnvironment } from "../process/environment.ts";
import { countingCommit } from "./commits.ts";
import type { TableFamily } from "./delete-table.ts";
import { spool } from "./script-input.ts";
import { nft, type Nft } from "./syntax.ts";

class NftError extends Failure {}
class NftCrash extends NftError {}

const runLimitMs = 30_000;

async function runNft(commands: readonly string[]): Promise<void> {
  const script = Buffer.from(`${commands.join("\n")}\n`);
  const file = spool(script);
  const errors: Buffer[] = [];
  let ending: unknown[];
  try {
    const child = spawn("nft", ["--file", "-"], {
      stdio: [file ?? "pipe", "ignore"],
      timeout: runLimitMs,
      env: programEnvironment(),
    });
    // nft may exit before it has read everything, and its exit status says why.
    child.stdin?.on("error", () => undefined).end(script);
    child.stderr?.on("data", (data: Buffer) => errors.push(data));
    ending = await once(child, "close");
  } catch (error) {
    throw new NftError(`run nft: ${messageOf(error)}`);
  } finally {
    if (file !== undefined) closeSync(file);
  }
  const [status, signal] = ending;
  if (status === 0) return;
  const reason = Buffer.concat(errors).toString().trim().split("\n", 2).join(" in: ");
  const message = `run nft: ${reason || `it ended with ${String(signal ?? status)}`}`;
  throw signal === "SIGSEGV" ? new NftCrash(message) : new NftError(message);
}

let hasCrashed = false;

/**
 * nft reads every table's sets before it acts, and older versions crash at a set that nft 1.1.2 or later has made. If
 * the last command lists one table, it reads only that one. The listing takes time, so it is added only after a crash.
 */
async function runOnTable(table: string, commands: readonly string[], family: TableFamily = "inet"): Promise<void> {
  const withListing = (): Promise<void> => runNft([...commands, `list table ${family} ${table}`]);
  if (hasCrashed) return withListing();
  try {
    await runNft(commands);
  } catch (error) {
    if (!(error instanceof NftCrash)) throw error;
    hasCrashed = true;
    await withListing();
  }
}

/** All of the commands take effect at once, or none does. They concern only `table`, and leave it in place. */
export async function transact(table: string, commands: readonly string[], family?: TableFamily): Promise<void> {
  await countingCommit(() => runOnTable(table, commands, family));
}

export async function flushSets(table: string, sets: readonly Nft[]): Promise<void> {
  const commands = sets.map((set) => `flush set inet ${table} ${set.toString()}`);
  if (commands.length > 0) await transact(table, commands);
}

export async function setHolds(table: string, set: Nft, address: Address): Promise<boolean> {
  try {
    await runOnTable(table, [`get element inet ${table} ${nft`${set} { ${address} }`.toString()}`]);
    return true;
  } catch (error) {
    if (error instanceof NftError) return false;
    throw error;
  }
}
