import * as z from "zod";
import type { Problem, ProblemCode } from "../../native/errors/problem.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { decode } from "../../native/parsing/decode.ts";
import { nearMiss } from "../../native/parsing/near-miss.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { Resource } from "../../native/parsing/resource.ts";

// The values are checked by hand below: a schema's messages quote what they were given.
const secretSchema = z.looseObject({ data: z.unknown().optional(), stringData: z.unknown().optional() });

/** Reads a Secret's values from `stringData` or `data`, and collects problems that never quote a value. */
export class SecretReader {
  readonly problems: Problem[] = [];
  private readonly sections: [name: string, entries: Record<string, unknown>][];

  constructor(private readonly secret: Resource) {
    const { data, stringData } = decode(secretSchema, secret.body, secret.origin, "warn").value ?? {};
    this.sections = [
      ["stringData", isMapping(stringData) ? stringData : {}],
      ["data", isMapping(data) ? data : {}],
    ];
  }

  refuse(key: string, message: string, code: ProblemCode = "secret-invalid"): void {
    this.problems.push(problemAt(code, this.secret.origin, [this.find(key)?.section ?? "data", key], message));
  }

  text(key: string, required: boolean): string | undefined {
    const found = this.find(key);
    if (!found) {
      const misspelt = nearMiss(
        key,
        this.sections.flatMap(([, entries]) => Object.keys(entries)),
      );
      if (required) this.refuse(key, `this key is missing.${misspelt ? ` Is "${misspelt}" a slip for it?` : ""}`);
      return undefined;
    }
    const { section, value } = found;
    if (typeof value === "string" && section === "stringData") return value;
    if (typeof value === "string" && /^[\w+/]*=*$/.test(value.replace(/\s+/g, ""))) {
      return new TextDecoder().decode(Buffer.from(value, "base64"));
    }
    this.refuse(key, section === "data" ? "expected base64. Plain text goes under stringData." : "expected text.");
    return undefined;
  }

  /** A value under `data` as it is written. */
  undecoded(key: string): string | undefined {
    const { section, value } = this.find(key) ?? {};
    return section === "data" && typeof value === "string" ? value : undefined;
  }

  has(key: string): boolean {
    return this.find(key) !== undefined;
  }

  private find(key: string): { section: string; value: unknown } | undefined {
    for (const [section, entries] of this.sections) {
      const written = Object.keys(entries).find((name) => name.toLowerCase() === key.toLowerCase());
      if (written !== undefined) return { section, value: entries[written] };
    }
    return undefined;
  }
}
