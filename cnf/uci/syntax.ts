// OpenWrt's configuration format.
import { grouped } from "../../native/parsing/extent.ts";
import { limits } from "../../native/parsing/limits.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";

export interface UciValue {
  text: string;
  line: number;
}

export interface UciSection {
  /** Empty before any `package` statement. */
  packageName: string;
  type: string;
  /** `@type[index]` if it has none. */
  name: string;
  line: number;
  options: Map<string, UciValue[]>;
}

export class UciError extends Error {
  constructor(
    readonly line: number,
    message: string,
  ) {
    super(message);
  }
}

export class UciPastLimit extends UciError {
  constructor(line: number, most: number, what: string) {
    super(line, `an mwan3 file may have at most ${grouped(most)} ${what}. Remove some.`);
  }
}

/** One piece of a word, a gap between words, or the end of a statement. Adjacent pieces make one word. */
const token =
  /(?<gap>[ \t\f\v]+|#[^\n]*)|(?<end>[\n;])|(?<joint>\\\n|\\$)|'(?<single>[^']*)'|\\(?<escaped>[^])|(?<bare>[^ \t\f\v\n;#'"\\]+)/y;

function* statements(source: string): Generator<{ words: string[]; line: number }> {
  const text = `${source.replace(/\r\n?/g, "\n")}\n`;
  let [words, line, startLine] = [[] as string[], 1, 1];
  let word: string | undefined;
  for (let offset = 0, pieces = 0; offset < text.length;) {
    const { length, piece, ends } = scan(text, offset, line);
    if (piece !== undefined && ++pieces > limits.fileTokens) throw new UciPastLimit(line, limits.fileTokens, "words");
    if (piece !== undefined && word === undefined && words.length === 0) startLine = line;
    if (piece !== undefined) word = (word ?? "") + piece;
    if (ends && word !== undefined) words.push(word);
    if (ends) word = undefined;
    if (ends === "statement" && words.length > 0) yield { words, line: startLine };
    if (ends === "statement") words = [];
    for (const end = offset + length; offset < end; offset++) if (text[offset] === "\n") line++;
  }
  if (word !== undefined || words.length > 0)
    yield { words: word === undefined ? words : [...words, word], line: startLine };
}

function scanDoubleQuoted(text: string, start: number, line: number): { length: number; piece: string } {
  for (let end = start + 1; end < text.length; end += text[end] === "\\" ? 2 : 1) {
    if (text[end] === '"')
      return { length: end + 1 - start, piece: text.slice(start + 1, end).replace(/\\\n|\\([^])/g, "$1") };
  }
  throw new UciError(line, 'this " is never closed.');
}

function scan(
  text: string,
  offset: number,
  line: number,
): { length: number; piece?: string; ends?: "word" | "statement" } {
  if (text[offset] === '"') return scanDoubleQuoted(text, offset, line);
  token.lastIndex = offset;
  const match = token.exec(text);
  if (!match) throw new UciError(line, "this ' is never closed.");
  const { gap, end, single, escaped, bare } = match.groups ?? {};
  return {
    length: match[0].length,
    piece: single ?? escaped ?? bare,
    ends: end ? "statement" : gap ? "word" : undefined,
  };
}

const keywords = ["package", "config", "option", "list"] as const;

/** Characters that come with text from a web page or a word processor, and look like plain ones or like nothing. */
const lookalikes: [pattern: RegExp, name: string, remedy: string][] = [
  [/[\u00a0\u2007\u202f]/u, "a no-break space", "Replace each with a plain space."],
  [/(?! )\p{Zs}/u, "a typographic space", "Replace each with a plain space."],
  [/\p{Cf}/u, "an invisible character", "Remove it."],
  [/[\u2018-\u201f]/u, "a curly quote", "Replace each with a straight one."],
];

function describeLookalike(words: readonly string[]): string | undefined {
  for (const [pattern, name, remedy] of lookalikes) {
    const code = pattern.exec(words.join(" "))?.[0].codePointAt(0);
    if (code) return `this line has ${name} (U+${code.toString(16).toUpperCase().padStart(4, "0")}). ${remedy}`;
  }
  return undefined;
}

/** As `mwan3.wan.enabled='1'`, or a command that sets that. */
const assignment = /^[ \t]*((?:uci )?(?:set|add_list) )?[\w-]+\.[\w@[\]-]+(?:\.\w+)?=/m;

function describeOtherFormat(text: string): string | undefined {
  const match = assignment.exec(text);
  const what = match?.[1] ? "a list of uci commands" : 'the output of "uci show"';
  return match ? `this is ${what}. Give the output of "uci export", or the file /etc/config/mwan3.` : undefined;
}

/** Throws a UciError where `uci` itself would refuse the file, and past a limit. */
export function parseUci(text: string): UciSection[] {
  const sections = new Map<string, UciSection>();
  const counts = new Map<string, number>();
  let packageName = "";
  let section: UciSection | undefined;
  for (const { words, line } of statements(text)) {
    const refusal = (message: string): UciError => new UciError(line, describeLookalike(words) ?? message);
    const checkName = (name: string): string => {
      if (/^\w+$/.test(name)) return name;
      throw refusal(`expected a name of letters, digits and _, got "${name.slice(0, 40)}".`);
    };
    const [written = "", key = "", value = "", ...rest] = words;
    const keyword = keywords.find((candidate) => [candidate, candidate[0]].includes(written.toLowerCase()));
    if (!keyword) {
      // A shell's prompt may come before such output, so all of the text counts.
      const otherFormat = describeOtherFormat(sections.size === 0 ? text : words.join(" "));
      if (otherFormat) throw new UciError(line, otherFormat);
      throw refusal(
        `expected config, option, list or package, got "${written.slice(0, 40)}".${didYouMean(written, keywords)}`,
      );
    }
    if (key === "") throw new UciError(line, `${keyword} needs a name.`);
    if (rest.length > 0 || (keyword === "package" && words.length > 2))
      throw refusal("too many words. Put quotes around a value with spaces.");
    if ((keyword === "package" || keyword === "config") && /[^!-~]/.test(key))
      throw refusal(`expected plain letters after ${keyword}, got "${key.slice(0, 40)}".`);

    if (keyword === "package") {
      packageName = key;
      section = undefined;
    } else if (keyword === "config") {
      const type = key.toLowerCase();
      const index = counts.get(`${packageName} ${type}`) ?? 0;
      const name = value === "" ? `@${type}[${index}]` : checkName(value);
      // A repeated name adds to the first section, which keeps its place.
      const earlier = sections.get(`${packageName} ${name}`);
      if (earlier && earlier.type !== type)
        throw new UciError(line, `${name} is already the ${earlier.type} at line ${earlier.line}. Rename one.`);
      section = earlier ?? { packageName, type, name, line, options: new Map() };
      sections.set(`${packageName} ${name}`, section);
      if (sections.size > limits.fileParts) throw new UciPastLimit(line, limits.fileParts, "sections");
      if (!earlier) counts.set(`${packageName} ${type}`, index + 1);
    } else {
      if (!section) throw new UciError(line, `this ${keyword} is in no section. Put a config line before it.`);
      const name = checkName(key).toLowerCase();
      const values = (keyword === "list" && section.options.get(name)) || [];
      values.push({ text: value, line });
      if (value === "") values.pop();
      else section.options.set(name, values);
    }
  }
  return [...sections.values()];
}

export function formatSection(
  type: string,
  name: string,
  options: Record<string, string | number | string[] | undefined>,
): string {
  const quote = (text: string | number): string => `'${String(text).replaceAll("'", "'\\''")}'`;
  const lines = Object.entries(options).flatMap(([key, value]) => {
    if (value === undefined) return [];
    return Array.isArray(value)
      ? value.map((item) => `\tlist ${key} ${quote(item)}`)
      : `\toption ${key} ${quote(value)}`;
  });
  return [`config ${type} ${quote(name)}`, ...lines].join("\n");
}
