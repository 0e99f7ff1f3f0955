// The yaml library's lexer, with one rule relaxed. kubectl lets the later lines of a quoted string start at any column,
// and manifests with JSON in them rely on that. YAML wants those lines indented, so the library cuts the string short.
import { CST, Lexer } from "yaml";

/** Each such string costs a copy of the rest of the file. Any further ones are refused as unclosed. */
const maxUnindentedStrings = 100;
const maxUnindentedLength = 100_000;

/** A quoted string that ends where a value may end. Other text after it suggests that its first quote is a mistake. */
const quotedValue = /^(?:'(?:[^']|'')*'|"(?:[^"\\]|\\[^])*")(?=[ \t]*(?:[\r\n,\]}]|$)|[ \t]+#)/;
const documentMarker = /^(?:---|\.\.\.)(?=\s|$)/m;
/** These lexemes are signals to the parser, and are not in the text. */
const signals = ["doc-mode", "scalar", "flow-error-end"];

/** Returns the whole quoted string that starts at `offset`, if the library's `lexeme` is only its start. */
function wholeString(text: string, offset: number, lexeme: string): string | undefined {
  const whole = quotedValue.exec(text.slice(offset, offset + maxUnindentedLength))?.[0];
  return whole !== undefined && whole.length > lexeme.length && !documentMarker.test(whole) ? whole : undefined;
}

/** Lexes the text that follows a quoted string, inside `flowDepth` levels of brackets. */
function lexAfterString(rest: string, flowDepth: number): Generator<string, void> {
  // A new lexer reaches that state by reading the brackets and an empty string, whose lexemes are dropped.
  const lexemes = new Lexer().lex(`${"[".repeat(flowDepth)}""${rest}`);
  while (lexemes.next().value !== '""');
  return lexemes;
}

/** Splits YAML into lexemes for the library's `Parser`, in one pass. */
export function* lex(text: string): Generator<string> {
  let lexemes = new Lexer().lex(text);
  let offset = 0;
  let flowDepth = 0;
  let unindentedStrings = 0;
  let type: string | null = null;
  for (let next = lexemes.next(); !next.done; next = lexemes.next()) {
    let lexeme = next.value;
    // After the signal "scalar" comes a plain or block scalar, which may start with any character.
    type = type === "scalar" ? "scalar-text" : CST.tokenType(lexeme);
    if (type === "flow-map-start" || type === "flow-seq-start") flowDepth++;
    if (type === "flow-map-end" || type === "flow-seq-end") flowDepth = Math.max(0, flowDepth - 1);
    if (type === "flow-error-end") flowDepth = 0;

    const isQuoted = type === "single-quoted-scalar" || type === "double-quoted-scalar";
    const whole = isQuoted && unindentedStrings < maxUnindentedStrings ? wholeString(text, offset, lexeme) : undefined;
    if (whole !== undefined) {
      unindentedStrings++;
      lexeme = whole;
      lexemes = lexAfterString(text.slice(offset + whole.length), flowDepth);
    }
    if (!signals.includes(type ?? "")) offset += lexeme.length;
    yield lexeme;
  }
}
