import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync } from "node:fs";
import type { Address } from "../values/address.ts";
import { Failure, messageOf } from "../values/failure.ts";
import { programEnvironment } from "../values/program-path.ts";
import { countingCommit } from "./commits.ts";
import { spool } from "./script-input.ts";
import { nft, type Nft } from "./syntax.ts";

class NftError extends Failure {}

const runLimitMs = 30_000;

async function runNft(args: string[], script?: Buffer): Promise<void> {
  const file = script && spool(script);
  const errors: Buffer[] = [];
  let ending: unknown[];
  try {
    const child = spawn("nft", args, {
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
  throw new NftError(`run nft: ${reason || `it ended with ${String(signal ?? status)}`}`);
}

/** All of the commands take effect at once, or none does. */
export async function transact(commands: readonly string[]): Promise<void> {
  await countingCommit(() => runNft(["--file", "-"], Buffer.from(`${commands.join("\n")}\n`)));
}

export async function flushSets(table: string, sets: readonly Nft[]): Promise<void> {
  if (sets.length > 0) await transact(sets.map((set) => `flush set inet ${table} ${set.toString()}`));
}

export async function setHolds(table: string, set: Nft, address: Address): Promise<boolean> {
  try {
    await runNft([`get element inet ${table} ${nft`${set} { ${address} }`.toString()}`]);
    return true;
  } catch (error) {
    if (error instanceof NftError) return false;
    throw error;
  }
}
