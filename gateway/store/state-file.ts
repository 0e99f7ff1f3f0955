import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { constants } from "node:os";
import { dirname } from "node:path";
import * as z from "zod";
import { errnoOf, reasonOf } from "../../native/values/failure.ts";
import { problem, type Problem } from "../../native/values/problem.ts";

/** Raise this only together with a migration from every earlier format. */
export const stateFormat = 1;

export interface Codec<Value> {
  empty: Value;
  schema: z.ZodType<Value>;
  serialise(value: Value): object;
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

/** One JSON file of the state directory. Trouble with it is a problem and never stops the gateway. */
export class StateFile<Value> {
  value: Value;
  problem: Problem | undefined;
  /** The latest content, whether or not it could be written. */
  text: string | undefined;
  /** What the file holds. */
  private written: string | undefined;
  private writable = true;

  /** `seed` stands in for a file that is not there. */
  constructor(
    readonly path: string,
    private readonly codec: Codec<Value>,
    seed?: string,
  ) {
    this.value = this.load(existsSync(path) ? undefined : seed) ?? codec.empty;
  }

  save(value: Value): void {
    this.value = value;
    const text = JSON.stringify({ format: stateFormat, ...this.codec.serialise(value) });
    if (text === this.written || !this.writable) return;
    this.text = text;
    const draft = `${this.path}.new`;
    try {
      makePrivate(dirname(this.path));
      // The rename swaps whole files, so a crash or a full disk leaves the good one.
      writeFileSync(draft, text, { mode: 0o600, flush: true });
      renameSync(draft, this.path);
      this.written = text;
      this.problem = undefined;
    } catch (error) {
      this.report(
        `cannot be written: ${reasonOf(error)}. A restart would lose it. Give --state-dir a writable folder.`,
      );
    }
  }

  remove(): void {
    rmSync(this.path, { force: true });
  }

  private load(seed: string | undefined): Value | undefined {
    try {
      const text = (this.text = seed ?? readFileSync(this.path, "utf8"));
      const content: unknown = JSON.parse(text);
      const { format } = z.object({ format: z.number() }).parse(content);
      if (format > stateFormat) {
        this.writable = false;
        this.report(
          `has format ${format}, from a newer slicegate. It is neither used nor changed. Upgrade, or remove it.`,
        );
        return undefined;
      }
      const value = this.codec.schema.parse(content);
      if (seed === undefined) this.written = text;
      return value;
    } catch (error) {
      // A parser's message may quote the file, which holds keys.
      const reason = errnoOf(error) === 0 ? "it is damaged" : reasonOf(error);
      if (errnoOf(error) !== constants.errno.ENOENT)
        this.report(`cannot be read: ${reason}. It is made again from the inputs.`);
      return undefined;
    }
  }

  private report(message: string): void {
    this.problem = problem("state-unusable", { object: `File/${this.path}` }, `${this.path} ${message}`);
  }
}
