// The yaml library's stages, joined so that a file past a limit is refused before its trees are built. They take
// about a hundred times the text's memory, and building them recurses.
import { Composer, CST, Lexer, Parser, type Document, type LineCounter } from "yaml";
import { grouped, tooDeep } from "./extent.ts";
import { limits } from "./limits.ts";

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

/** Keeps nothing, and so is quick. */
function requireFewTokens(text: string): void {
  if (text.length <= limits.fileTokens) return;
  let count = 0;
  for (const lexeme of new Lexer().lex(text)) {
    if (!uncounted.includes(CST.tokenType(lexeme) ?? "") && ++count > limits.fileTokens)
      throw new PastLimit(
        0,
        `a file may have at most ${grouped(limits.fileTokens)} keys, values and punctuation marks. Split it.`,
      );
  }
}

function* tokensOf(text: string, lineCounter: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lineCounter.addNewLine);
  lineCounter.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    // The stack also holds the document and a scalar.
    if (parser.stack.length > limits.nesting + 2) throw new PastLimit(parser.offset, tooDeep);
  }
  yield* parser.end();
}

/** Only a document's first error is told, and each one that the library records costs a stack trace. */
function firstErrorOnly(composer: Composer): () => void {
  const inner = composer as unknown as { onError: (...details: unknown[]) => void };
  const record = inner.onError;
  let hasError = false;
  inner.onError = (source, code, message, isWarning) => {
    if (hasError || isWarning) return;
    hasError = true;
    record(source, code, message);
  };
  return () => (hasError = false);
}

/** Throws PastLimit. Aliases and repeated keys are left to the caller: the library takes quadratic time over both. */
export function* composeDocuments(text: string, lineCounter: LineCounter): Generator<Document.Parsed> {
  requireFewTokens(text);
  const composer = new Composer({ merge: true, uniqueKeys: false, logLevel: "error" });
  const startDocument = firstErrorOnly(composer);
  let [documents, strays] = [0, 0];
  for (const token of tokensOf(text, lineCounter)) {
    if (token.type === "error" && ++strays > mostStrayTokens) break;
    if (token.type === "document" && ++documents > limits.fileParts)
      throw new PastLimit(token.offset, `a file may have at most ${grouped(limits.fileParts)} documents. Split it.`);
    if (token.type === "document") startDocument();
    yield* composer.next(token);
  }
  // Errors before the first document are told only if one is forced.
  yield* composer.end(true, text.length);
}
