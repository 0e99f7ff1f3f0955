/**
 * Parses a list of messages, but for those that the last list had too, byte for byte. The library's codecs are slow,
 * and nearly all that a dump brings is as it was. Callers share the results, so none may change them.
 */
export function parsedOnce<Value>(parse: (message: Buffer) => Value): (messages: readonly Buffer[]) => Value[] {
  let known = new Map<string, Value>();
  return (messages) => {
    const former = known;
    known = new Map();
    return messages.map((message) => {
      const key = message.toString("latin1");
      const value = former.has(key) ? (former.get(key) as Value) : parse(message);
      known.set(key, value);
      return value;
    });
  };
}
