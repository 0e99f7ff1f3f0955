import { chmodSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { constants } from "node:os";
import { dirname } from "node:path";
import * as z from "zod";
import { errnoOf, reasonOf } from "../../native/values/failure.ts";
import { problem, type Problem } from "../../native/values/problem.ts";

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

/** A mounted volume comes with a mode of its own. A folder that others use keeps its mode; our files are 0600 anyway. */
function makePrivate(folder: string): void {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const isSticky = (statSync(folder).mode & 0o1000) !== 0;
  const isOursAlone = readdirSync(folder).every((name) =>
    /^((sources|site|host|health|keys|names)\.json(\.new)?|lost\+found)$/.test(name),
  );
  if (isOursAlone && !isSticky) chmodSync(folder, 0o700);
}

/** Changes whenever the file does. */
function stampOf(path: string): string {
  try {
    const { ino, size, ctimeMs } = statSync(path);
    return [ino, size, ctimeMs].join();
  } catch (error) {
    return reasonOf(error);
  }
}

/** Half a draft would take the room that a smaller file could use. */
function discard(draft: string): void {
  try {
    rmSync(draft, { force: true });
  } catch {
    // The failure of the write has been reported.
  }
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

/** One JSON file of the state directory. Trouble with it is a problem and never stops the gateway. */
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

  /** `seed` stands in for a file that is not there or is damaged. */
  constructor(
    readonly path: string,
    private readonly codec: Codec<Value>,
    seed?: string,
  ) {
    this.look();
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

  /** From now on the file is kept at the latest value, also if it cannot be written at first or is lost later. */
  save(value: Value): void {
    this.value = value;
    this.wanted = { value, text: JSON.stringify({ format: stateFormat, ...this.codec.serialise(value) }) };
    this.write();
    this.recheck ??= setInterval(() => this.write(), recheckMs).unref();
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
    if (held.state === "damaged" || performance.now() - this.damagedMs < damageShownMs)
      return "was damaged, and is made again. Check the disk, and that nothing else writes there.";
    return undefined;
  }

  /** Reads the file, unless it is as it was. */
  private look(): void {
    const stamp = stampOf(this.path);
    if (stamp === this.stamp && this.held.state !== "unreadable") return;
    this.stamp = stamp;
    try {
      this.held = parse(readFileSync(this.path, "utf8"), this.codec);
    } catch (error) {
      const isAbsent = errnoOf(error) === constants.errno.ENOENT;
      this.held = isAbsent ? { state: "absent" } : { state: "unreadable", reason: reasonOf(error) };
    }
    if (this.held.state === "damaged") this.damagedMs = performance.now();
  }

  private write(): void {
    this.look();
    this.writeFailure = undefined;
    const { held, wanted } = this;
    // What cannot be read may be good, or newer.
    if (!wanted || this.newer || held.state === "unreadable") return;
    if (held.state === "good" && held.text === wanted.text) return;
    const draft = `${this.path}.new`;
    try {
      makePrivate(dirname(this.path));
      // The rename swaps whole files, so a crash or a full disk leaves the good one.
      writeFileSync(draft, wanted.text, { mode: 0o600, flush: true });
      renameSync(draft, this.path);
      [this.held, this.stamp] = [{ ...wanted, state: "good" }, stampOf(this.path)];
    } catch (error) {
      this.writeFailure = reasonOf(error);
      discard(draft);
    }
  }
}
