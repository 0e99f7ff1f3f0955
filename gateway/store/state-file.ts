import { readFileSync, rmSync } from "node:fs";
import { readFile, rm } from "node:fs/promises";
import { constants } from "node:os";
import * as z from "zod";
import { errnoOf, reasonOf } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { Loop } from "../../native/timers/loop.ts";
import { DiskWork, patienceMs, replaceFile, stampOf } from "./disk.ts";

/** Raise this only together with a migration from every earlier format. */
const stateFormat = 1;

/** How soon a folder that has room again is noticed, or a file that another program has changed. */
const recheckMs = 1000;
/** A damaged file is mended at once. The problem stays for long enough to be seen, as what it held may be missed. */
const damageShownMs = 60_000;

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
 * One JSON file of the state directory. Trouble with it is a problem and never stops the gateway. Only opening it waits
 * for the disk.
 */
export class StateFile<Value> {
  value: Value;
  /** Whether it started with a former run's value. */
  readonly isRecalled: boolean;
  private readonly seed: Content<Value> | undefined;
  private held: Content<Value> = { state: "absent" };
  private stamp: string | undefined;
  /** The latest content, whether or not it could be written. */
  private wanted: { text: string; value: Value } | undefined;
  private writeFailure: string | undefined;
  private damagedMs = -Infinity;
  private recheck: NodeJS.Timeout | undefined;
  private readonly work = new DiskWork();
  private readonly writes = new Loop(() => this.work.run(() => this.write()));

  /** `seed` stands in for a file that is not there or is damaged. */
  constructor(
    readonly path: string,
    private readonly codec: Codec<Value>,
    seed?: string,
  ) {
    try {
      this.hold(parse(readFileSync(path, "utf8"), codec));
    } catch (error) {
      this.hold(failedRead(error));
    }
    this.seed = seed === undefined || "text" in this.held ? undefined : parse(seed, codec);
    if (this.seed?.state === "damaged") this.damagedMs = performance.now();
    const first = this.seed ?? this.held;
    this.wanted = first.state === "good" ? first : undefined;
    this.isRecalled = first.state === "good";
    this.value = this.wanted?.value ?? codec.empty;
  }

  /** For a copy, in which a newer release's content must not be replaced either. */
  get text(): string | undefined {
    return (this.newer ?? this.wanted)?.text;
  }

  get problem(): Problem | undefined {
    const { path, trouble } = this;
    return trouble ? problem("state-unusable", { object: `File/${path}` }, `${path} ${trouble}`) : undefined;
  }

  /**
   * From now on the file is kept at the latest value, also if it cannot be written at first or is lost later. The write
   * is made in the background: `stateSaved` waits for it.
   */
  save(value: Value): void {
    const text = JSON.stringify({ format: stateFormat, ...this.codec.serialise(value) });
    const isNews = !this.recheck || text !== this.wanted?.text;
    this.value = value;
    this.wanted = { value, text };
    if (isNews) this.work.expect(this.writes.settle());
    this.recheck ??= setInterval(() => this.writes.request(), recheckMs).unref();
  }

  remove(): void {
    this.wanted = undefined;
    rmSync(this.path, { force: true });
  }

  private get newer(): Extract<Content<Value>, { state: "newer" }> | undefined {
    return [this.held, this.seed].find((content) => content?.state === "newer");
  }

  private get trouble(): string | undefined {
    const { held, newer, writeFailure } = this;
    if (newer)
      return `has format ${newer.format}, from a newer slicegate. It is neither used nor changed. Upgrade, or remove it.`;
    if (held.state === "unreadable")
      return `cannot be read: ${held.reason}. It is neither used nor changed. Make it readable, or remove it.`;
    if (writeFailure)
      return `cannot be written: ${writeFailure}. A restart would lose it. Give --state-dir a writable folder.`;
    if (this.work.isOverdue)
      return `has waited over ${patienceMs / 1000} s for the disk. A restart could lose it. Check the disk.`;
    if (held.state === "damaged" || performance.now() - this.damagedMs < damageShownMs)
      return "was damaged, and is made again. Check the disk, and that nothing else writes there.";
    return undefined;
  }

  private hold(content: Content<Value>): void {
    this.held = content;
    if (content.state === "damaged") this.damagedMs = performance.now();
  }

  /** Reads the file, unless it is as it was. */
  private async look(): Promise<void> {
    const { held, path } = this;
    const stamp = await stampOf(path);
    if (stamp === this.stamp && held.state !== "unreadable") return;
    this.stamp = stamp;
    try {
      const text = await readFile(path, "utf8");
      if (!("text" in held) || text !== held.text) this.hold(parse(text, this.codec));
    } catch (error) {
      this.hold(failedRead(error));
    }
  }

  private async write(): Promise<void> {
    await this.look();
    const { held, wanted } = this;
    const isWritten = held.state === "good" && held.text === wanted?.text;
    try {
      // What cannot be read may be good, or newer.
      if (wanted && !isWritten && !this.newer && held.state !== "unreadable") {
        await replaceFile(this.path, wanted.text);
        this.held = { ...wanted, state: "good" };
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
