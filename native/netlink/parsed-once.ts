import { memoizeList } from "../collections/memoize.ts";
import { decoder } from "./decoder.ts";

/** Parses the messages that the last dump did not have, byte for byte. The library's codecs are slow. */
export function parsedOnce<Value>(parse: (message: Buffer) => Value): (messages: readonly Buffer[]) => Value[] {
  return memoizeList((message) => message.toString("latin1"), decoder(parse));
}
