/** For a command that the user is told to run: whatever the text holds, a shell reads it as one word. */
export function shellWord(text: string): string {
  return /^[\w./:@+,=-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
