// The yaml library's stages, joined so that a file past a limit is refused before its trees are built. They take
// about a hundred times the text's memory, and building them recurses.
import { Composer, CST, Parser, type Document, type LineCounter } from "yaml";
import { grouped, tooDeep } from "./extent.ts";
import { limits } from "./limits.ts";
import { lex } from "./yaml-lexer.ts";

/** The message is a sentence that names the limit. */
export class PastLimit extends Error {
  constructor(
    readonly offset: number,
    message: string,
  ) {
    super(message);
  }
}

const uncounted = ["space", "newline", "comment", "scalar", "doc-mode", "flow-error-end"];
const mostStrayTokens = 100;

/** Each wrong escape costs as much as a value, so escapes other than the common ones count as punctuation marks. */
function tokenCount(lexeme: string): number {
  const type = CST.tokenType(lexeme) ?? "";
  if (type === "double-quoted-scalar") return 1 + lexeme.replace(/\\["\\nt]|[^\\]+/g, "").length;
  return uncounted.includes(type) ? 0 : 1;
}

/** Keeps nothing, and so is quick. */
function requireFewTokens(text: string): void {
  if (text.length <= limits.fileTokens) return;
  let count = 0;
  for (const lexeme of lex(text)) {
    count += tokenCount(lexeme);
    if (count > limits.fileTokens)
      throw new PastLimit(
        0,
        `a file may have at most ${grouped(limits.fileTokens)} keys, values and punctuation marks. Split it.`,
      );
  }
}

function* tokensOf(text: string, lineCounter: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lineCounter.addNewLine);
  lineCounter.addNewLine(0);
  for (const lexeme of lex(text)) {
    yield* parser.next(lexeme);
    // The stack also holds the document and a scalar.
    if (parser.stack.length > limits.nesting + 2) throw new PastLimit(parser.offset, tooDeep);
  }
  yield* parser.end();
}

/**
 * Returns the documents that the token completes. The library makes an Error for each mistake, and a bad file can have
 * a million. Their stack traces would take most of the time and memory, and are never shown, so none is captured.
 */
function compose(composer: Composer, token: CST.Token): Document.Parsed[] {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    return [...composer.next(token)];
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}

/** Throws PastLimit. Aliases and repeated keys are left to the caller: the library takes quadratic time over both. */
export function* composeDocuments(text: string, lineCounter: LineCounter): Generator<Document.Parsed> {
  requireFewTokens(text);
  const composer = new Composer({ merge: true, uniqueKeys: false, logLevel: "error" });
  let documents = 0;
  let strayTokens = 0;
  for (const token of tokensOf(text, lineCounter)) {
    if (token.type === "error") strayTokens++;
    if (token.type === "document") documents++;
    if (strayTokens > mostStrayTokens) break;
    if (documents > limits.fileParts)
      throw new PastLimit(token.offset, `a file may have at most ${grouped(limits.fileParts)} documents. Split it.`);
    yield* compose(composer, token);
  }
  // The library reports errors before the first document only if it is forced to make one.
  yield* composer.end(true, text.length);
}
