import { parseAddress, type Address } from "../../native/net/address.ts";

export interface Target {
  /** As it was written. */
  readonly name: string;
  /** Undefined until a host name has been resolved. It follows the name from then on. */
  readonly address: Address | undefined;
}

export function targetOf(name: string, resolve: (name: string) => Address | undefined): Target {
  const written = parseAddress(name);
  return {
    name,
    get address() {
      return written ?? resolve(name);
    },
  };
}

export function parseTarget(text: string): string | undefined {
  // A last label of digits is a mistyped address, not a name.
  const isName = text.length <= 253 && /^([\w-]{1,63}\.)*[a-z][a-z\d-]{0,62}\.?$/i.test(text);
  return parseAddress(text) ?? (isName ? text.toLowerCase() : undefined);
}
