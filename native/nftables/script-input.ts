import { randomUUID } from "node:crypto";
import { closeSync, openSync, rmSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** A pipe takes this much in one write, so nft gets all of it or none. */
const wholeWriteBytes = 32 * 1024;

/**
 * nft commits whatever it has read when its input ends, so a daemon that is killed while it feeds a long script would
 * leave half a firewall. Such a script is put in a nameless file first. Gives its descriptor, for the caller to close,
 * or nothing if a pipe will do or there is no room: a pipe is better than no firewall.
 */
export function spool(script: Buffer): number | undefined {
  if (script.length <= wholeWriteBytes) return undefined;
  const path = join(tmpdir(), `slicegate-${randomUUID()}`);
  let descriptor: number | undefined;
  try {
    descriptor = openSync(path, "wx+", 0o600);
    rmSync(path);
    // Written by position, so that the reader begins at the start.
    if (writeSync(descriptor, script, 0, script.length, 0) === script.length) return descriptor;
  } catch {
    // The folder is full or read-only.
  }
  if (descriptor !== undefined) closeSync(descriptor);
  return undefined;
}
