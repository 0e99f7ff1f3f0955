import { closeSync, openSync, readFileSync, readSync } from "node:fs";

/** Each writable mapping of a process that has pages in memory: its heaps, stacks and data. Reading them needs root. */
function* writableMemory(pid: number): Generator<Buffer> {
  const mappings = readFileSync(`/proc/${pid}/smaps`, "utf8").matchAll(
    /^([\da-f]+)-([\da-f]+) (\S+) [^]*?^Rss: +(\d+)/gm,
  );
  const memory = openSync(`/proc/${pid}/mem`, "r");
  try {
    for (const [, start, end, permissions, residentKb] of mappings) {
      if (!permissions.startsWith("rw") || residentKb === "0") continue;
      const bytes = Buffer.alloc(Number(BigInt(`0x${end}`) - BigInt(`0x${start}`)));
      readSync(memory, bytes, 0, bytes.length, BigInt(`0x${start}`));
      yield bytes;
    }
  } finally {
    closeSync(memory);
  }
}

/** The names of the secrets of which a process holds any aligned 16 bytes. Throws if it unmaps memory meanwhile. */
export function secretsIn(pid: number, secrets: Record<string, Buffer>): string[] {
  const found = new Set<string>();
  for (const bytes of writableMemory(pid))
    for (const [name, secret] of Object.entries(secrets))
      for (let start = 0; start < secret.length; start += 16)
        if (bytes.includes(secret.subarray(start, start + 16))) found.add(name);
  return Object.keys(secrets).filter((name) => found.has(name));
}
