/** Quotes text so that a shell reads it as one word. Use it in commands that the user is told to run. */
export function shellWord(text: string): string {
  return /^[\w./:@+,=-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/**
 * Formats JSON that is safe to print. `JSON.stringify` escapes only the first 32 control characters, and terminals act
 * on others too.
 */
export function jsonText(value: unknown, indent: number = 2): string {
  return JSON.stringify(value, undefined, indent).replace(
    /[\x7f-\x9f\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
