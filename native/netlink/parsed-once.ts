import { memoizeList } from "../collections/memoize.ts";
import { decoder } from "./decoder.ts";

/** Returns a parser that reuses its results for messages that were in the last dump. The library's codecs are slow. */
export function parsedOnce<Value>(parse: (message: Buffer) => Value): (messages: readonly Buffer[]) => Value[] {
  return memoizeList((message) => message.toString("latin1"), decoder(parse));
}
