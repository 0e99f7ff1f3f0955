import { readFileSync, rmSync } from "node:fs";
import { readFile, rm } from "node:fs/promises";
import { constants } from "node:os";
import * as z from "zod";
import { errnoOf, reasonOf } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { everySecond } from "../../native/timers/beat.ts";
import { Loop } from "../../native/timers/loop.ts";
import { DiskWork, diskTimeoutMs, replaceFile, stampOf } from "./disk.ts";

/** Raise this only together with a migration from every earlier format. */
const stateFormat = 1;

/**
 * A damaged file is rewritten at once. Its problem is still shown for this long, because its content may have been
 * lost.
 */
const damageShownMs = 60_000;

/** How one state file's value is read from JSON and written to it. `empty` is used when there is no usable file. */
export interface Codec<Value> {
  empty: Value;
  schema: z.ZodType<Value>;
  serialise(value: Value): object;
}

export function mapOf<Value>(value: z.ZodType<Value>): z.ZodType<Map<string, Value>> {
  return z.record(z.string(), value).transform((record) => new Map(Object.entries(record)));
}

type Content<Value> =
  | { state: "good"; text: string; value: Value }
  | { state: "newer"; text: string; format: number }
  | { state: "unreadable"; reason: string }
  | { state: "damaged" | "absent" };

function parse<Value>(text: string, { schema }: Codec<Value>): Content<Value> {
  try {
    const content: unknown = JSON.parse(text);
    const { format } = z.object({ format: z.number() }).parse(content);
    if (format > stateFormat) return { state: "newer", text, format };
    return { state: "good", text, value: schema.parse(content) };
  } catch {
    // A parser's message may quote the file, which holds keys.
    return { state: "damaged" };
  }
}

function failedRead(error: unknown): Content<never> {
  const isAbsent = errnoOf(error) === constants.errno.ENOENT;
  return isAbsent ? { state: "absent" } : { state: "unreadable", reason: reasonOf(error) };
}

/**
 * One JSON file of the state directory. It is read when opened and written in the background, so only the constructor
 * and `remove` block on the disk. A file that cannot be read or written is reported in `problem`, and never stops the
 * gateway.
 */
export class StateFile<Value> {
  value: Value;
  /** Whether the first value came from an earlier run, through the file or the seed. */
  readonly isRestored: boolean;
  private readonly seed: Content<Value> | undefined;
  private onDisk: Content<Value> = { state: "absent" };
  private stamp: string | undefined;
  /** The latest content, whether or not it could be written. */
  private wanted: { text: string; value: Value } | undefined;
  private writeFailure: string | undefined;
  private damagedMs = -Infinity;
  private isRechecked = false;
  private readonly work = new DiskWork();
  private readonly writes = new Loop(() => this.work.run(() => this.write()));

  /** `seed` is a text to start from if the file is absent, damaged or unreadable. */
  constructor(
    readonly path: string,
    private readonly codec: Codec<Value>,
    seed?: string,
  ) {
    try {
      this.setOnDisk(parse(readFileSync(path, "utf8"), codec));
    } catch (error) {
      this.setOnDisk(failedRead(error));
    }
    this.seed = seed === undefined || "text" in this.onDisk ? undefined : parse(seed, codec);
    if (this.seed?.state === "damaged") this.damagedMs = performance.now();
    const first = this.seed ?? this.onDisk;
    this.wanted = first.state === "good" ? first : undefined;
    this.isRestored = first.state === "good";
    this.value = this.wanted?.value ?? codec.empty;
  }

  /**
   * The text to put in a `StateCopy`. If a newer release wrote the file, this is that text, so the copy keeps it too.
   */
  get text(): string | undefined {
    return (this.newer ?? this.wanted)?.text;
  }

  /** The text that stands for a file that has never been saved. */
  get emptyText(): string {
    return this.textOf(this.codec.empty);
  }

  get problem(): Problem | undefined {
    const { path, fault } = this;
    return fault ? problem("state-unusable", { object: `File/${path}` }, `${path} ${fault}`) : undefined;
  }

  /**
   * Sets the value and writes it in the background; `stateSaved` waits for the write. From then on the file is checked
   * every second, and written again if the write failed or the file was lost.
   */
  save(value: Value): void {
    const text = this.textOf(value);
    const hasChanged = !this.isRechecked || text !== this.wanted?.text;
    this.value = value;
    this.wanted = { value, text };
    if (hasChanged) this.work.expect(this.writes.settle());
    if (!this.isRechecked) everySecond(() => this.writes.request());
    this.isRechecked = true;
  }

  /** Saves the `text` of another gateway's file. Returns false if this release cannot read it. */
  adopt(text: string): boolean {
    const content = parse(text, this.codec);
    if (content.state === "good") this.save(content.value);
    return content.state === "good";
  }

  remove(): void {
    this.wanted = undefined;
    rmSync(this.path, { force: true });
  }

  private get newer(): Extract<Content<Value>, { state: "newer" }> | undefined {
    return [this.onDisk, this.seed].find((content) => content?.state === "newer");
  }

  private get fault(): string | undefined {
    const { onDisk, newer, writeFailure } = this;
    if (newer)
      return `has format ${newer.format}, from a newer slicegate. It is neither used nor changed. Upgrade, or remove it.`;
    if (onDisk.state === "unreadable")
      return `cannot be read: ${onDisk.reason}. It is neither used nor changed. Make it readable, or remove it.`;
    if (writeFailure)
      return `cannot be written: ${writeFailure}. A restart would lose it. Give --state-dir a writable folder.`;
    if (this.work.isHeldByDisk)
      return `has waited over ${diskTimeoutMs / 1000} s for the disk. A restart could lose it. Check the disk.`;
    if (onDisk.state === "damaged" || performance.now() - this.damagedMs < damageShownMs)
      return "was damaged, and is made again. Check the disk, and that nothing else writes there.";
    return undefined;
  }

  private textOf(value: Value): string {
    return JSON.stringify({ format: stateFormat, ...this.codec.serialise(value) });
  }

  private setOnDisk(content: Content<Value>): void {
    this.onDisk = content;
    if (content.state === "damaged") this.damagedMs = performance.now();
  }

  /** Reads the file into `onDisk`, unless it has not changed since the last read. */
  private async readIfChanged(): Promise<void> {
    const { onDisk, path } = this;
    const stamp = await stampOf(path);
    if (stamp === this.stamp && onDisk.state !== "unreadable") return;
    this.stamp = stamp;
    try {
      const text = await readFile(path, "utf8");
      if (!("text" in onDisk) || text !== onDisk.text) this.setOnDisk(parse(text, this.codec));
    } catch (error) {
      this.setOnDisk(failedRead(error));
    }
  }

  private async write(): Promise<void> {
    await this.readIfChanged();
    const { onDisk, wanted } = this;
    const isWritten = onDisk.state === "good" && onDisk.text === wanted?.text;
    try {
      // Never overwrite an unreadable file: it may be good, or from a newer release.
      if (wanted && !isWritten && !this.newer && onDisk.state !== "unreadable") {
        await replaceFile(this.path, wanted.text);
        this.onDisk = { ...wanted, state: "good" };
        this.stamp = undefined;
        // `remove` was called during the write.
        if (!this.wanted) await rm(this.path, { force: true });
      }
      this.writeFailure = undefined;
    } catch (error) {
      this.writeFailure = reasonOf(error);
    }
  }
}
