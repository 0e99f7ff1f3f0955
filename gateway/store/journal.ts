import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { appendFile, mkdir, stat, statfs } from "node:fs/promises";
import { constants } from "node:os";
import { dirname } from "node:path";
import { errnoOf, Failure } from "../../native/errors/failure.ts";
import { replaceFile } from "./disk.ts";

const checksumLength = 8;
const chunkLength = 64 * 1024;
/** No journal of ours has a longer line, or is longer. */
const mostLength = { line: 1024 * 1024, file: 64 * 1024 * 1024 } as const;
/** The room that is left for the state files, which matter more: this much, or this share of a small volume. */
const reserve = { bytes: 8 * 1024 * 1024, share: 0.25 } as const;

function checksumOf(json: string): string {
  return createHash("sha256").update(json).digest("hex").slice(0, checksumLength);
}

function parseLine(line: string): unknown {
  const json = line.slice(checksumLength + 1);
  try {
    return line.startsWith(checksumOf(json)) ? JSON.parse(json) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * A file of JSON records that grows by appending. Each line has a checksum, so damage costs only the lines that it
 * touches. The caller must run one method at a time. They throw the system's errors, or a Failure.
 */
export class Journal {
  /** The length of the file as it was last read or written. */
  bytes = 0;
  private isSound = false;

  constructor(readonly path: string) {}

  /** Gives each whole record to `take`. A missing file has none. A last line that a crash has cut short is no damage. */
  async read(take: (record: unknown) => void): Promise<{ isDamaged: boolean }> {
    let [rest, hasLines, isDamaged] = ["", false, false];
    const stream = createReadStream(this.path, { encoding: "utf8", end: mostLength.file });
    try {
      for await (const chunk of stream as AsyncIterable<string>) {
        const lines = (rest + chunk).split("\n");
        rest = (lines.pop() ?? "").slice(0, mostLength.line);
        const records = lines.map(parseLine);
        hasLines ||= lines.length > 0;
        isDamaged ||= records.includes(undefined);
        records.filter((record) => record !== undefined).forEach(take);
      }
    } catch (error) {
      if (errnoOf(error) !== constants.errno.ENOENT) throw error;
    }
    this.bytes = stream.bytesRead;
    this.isSound = !isDamaged && rest === "";
    return { isDamaged: isDamaged || (rest !== "" && !hasLines) };
  }

  /** False if the file must be replaced: it is damaged or missing, a write has failed, or another program has changed it. */
  async canAppend(): Promise<boolean> {
    return this.isSound && (await stat(this.path).catch(() => undefined))?.size === this.bytes;
  }

  async append(records: Iterable<object>): Promise<void> {
    this.isSound = false;
    await this.requireRoom(0);
    await appendFile(this.path, [...this.chunksOf(records)].join(""), { mode: 0o600, flush: true });
    this.isSound = true;
  }

  /** `records` is taken a chunk at a time, between writes. They should take no more than `mostBytes`. */
  async replace(records: Iterable<object>, mostBytes: number): Promise<void> {
    this.isSound = false;
    await mkdir(dirname(this.path), { recursive: true, mode: 0o700 });
    await this.requireRoom(mostBytes);
    this.bytes = 0;
    await replaceFile(this.path, this.chunksOf(records));
    this.isSound = true;
  }

  /** Adds each chunk to `bytes`. */
  private *chunksOf(records: Iterable<object>): Generator<string> {
    let chunk = "";
    for (const record of records) {
      const json = JSON.stringify(record);
      chunk += `${checksumOf(json)} ${json}\n`;
      this.bytes += checksumLength + 2 + Buffer.byteLength(json);
      if (chunk.length < chunkLength) continue;
      yield chunk;
      chunk = "";
    }
    yield chunk;
  }

  private async requireRoom(bytes: number): Promise<void> {
    const { bavail, blocks, bsize } = await statfs(dirname(this.path));
    // A file system with no size, such as ramfs, has no blocks.
    if (blocks > 0 && bavail * bsize < bytes + Math.min(reserve.bytes, blocks * bsize * reserve.share))
      throw new Failure("its volume is nearly full");
  }
}
