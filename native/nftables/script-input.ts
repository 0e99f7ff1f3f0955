import { randomUUID } from "node:crypto";
import { closeSync, openSync, rmSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/**
 * nft commits whatever it has read when its input ends, so a daemon that is killed while it feeds a pipe would leave
 * half a firewall. And nft 1.0.9 refuses Node's pipes, which are sockets. So a script goes in a nameless file. Gives its
 * descriptor, for the caller to close, or nothing if there is no room: a pipe is better than no firewall.
 */
export function spool(script: Buffer): number | undefined {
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
