/** For a command that the user is told to run: whatever the text holds, a shell reads it as one word. */
export function shellWord(text: string): string {
  return /^[\w./:@+,=-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** JSON itself escapes only the first 32 control characters, and a terminal obeys others too. */
export function jsonText(value: unknown, indent: number = 2): string {
  return JSON.stringify(value, undefined, indent).replace(
    /[\x7f-\x9f\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
