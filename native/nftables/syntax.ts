import { hash } from "node:crypto";
import { comparedAs } from "../collections/incremental.ts";
import { familyOf, parseAddress, parsePrefix, type Address, type Family, type Prefix } from "../net/address.ts";
import type { Mark } from "../net/claim.ts";
import { parseDeviceName, type DeviceName } from "../net/device-name.ts";

/**
 * A piece of nftables syntax. Only this file makes one, from literal source text, numbers and checked values.
 * No function here lets a plain string through, so users' text cannot become syntax.
 */
class Syntax {
  private knownDigest: Syntax | undefined;

  constructor(private readonly source: string) {}

  get digest(): Syntax {
    return (this.knownDigest ??= digestOfText(this.source));
  }

  get [comparedAs](): string {
    return this.source;
  }

  toString(): string {
    return this.source;
  }
}

function digestOfText(text: string): Syntax {
  return new Syntax(hash("sha256", text).slice(0, 12));
}

export type Nft = Syntax;
type Operand = Nft | number | Address | Prefix;

function render(operand: Operand): string {
  // The types promise this already; the check holds where a cast or stored data breaks the promise.
  if (typeof operand === "string" && !parseAddress(operand) && !parsePrefix(operand)) {
    throw new TypeError("nftables was given text that is no address");
  }
  return operand.toString();
}

export function nft(literals: TemplateStringsArray, ...operands: Operand[]): Nft {
  let source = literals[0] ?? "";
  operands.forEach((operand, index) => (source += render(operand) + (literals[index + 1] ?? "")));
  return new Syntax(source);
}

export function device(name: DeviceName): Nft {
  if (!parseDeviceName(name)) throw new TypeError("nftables was given text that is no device name");
  return new Syntax(`"${name}"`);
}

/** Matches the name of any of our tunnel devices. */
export const anyTunnel: Nft = new Syntax('"slg*"');

export function hex(value: number): Nft {
  return new Syntax(`0x${(value >>> 0).toString(16)}`);
}

export function sequence(parts: readonly Nft[]): Nft {
  return new Syntax(
    parts
      .map(String)
      .filter((part) => part !== "")
      .join(" "),
  );
}

/** For naming an object after its content. */
export function digestOf(content: unknown): Nft {
  return content instanceof Syntax ? content.digest : digestOfText(JSON.stringify(content));
}

export function macAddress(value: number): Nft {
  return new Syntax(
    value
      .toString(16)
      .padStart(12, "0")
      .replace(/(..)(?!$)/g, "$1:"),
  );
}

export function classId(handle: number): Nft {
  return new Syntax(`${(handle >>> 16).toString(16)}:${(handle & 0xffff).toString(16)}`);
}

export function ip(of: Family | Address | Prefix): Nft {
  return (typeof of === "number" ? of : familyOf(of)) === 4 ? nft`ip` : nft`ip6`;
}

export function isFamily(family: Family): Nft {
  return nft`meta nfproto ipv${family}`;
}

export function transport(protocol: "tcp" | "udp"): Nft {
  return protocol === "tcp" ? nft`tcp` : nft`udp`;
}

/** nftables has no empty set, so a rule that would hold one is left out: see `rules`. */
const emptySet = "{  }";

export function setOf(members: readonly Operand[]): Nft {
  return new Syntax(`{ ${[...new Set(members.map(render))].join(", ")} }`);
}

export function devices(names: readonly DeviceName[]): Nft {
  return setOf(names.map(device));
}

/** `selector != { members }`, or nothing when there are none to leave out. */
export function except(selector: Nft, members: readonly Operand[]): Nft {
  return members.length === 0 ? nft`` : nft`${selector} != ${setOf(members)}`;
}

/** Drops the rules that match against an empty set, and so could match nothing. */
export function rules(...candidates: Nft[]): Nft[] {
  return candidates.filter((rule) => !rule.toString().includes(emptySet));
}

type Register = "meta" | "ct";

export function markBits(register: Register, mask: number): Nft {
  return nft`${register === "ct" ? nft`ct` : nft`meta`} mark & ${hex(mask)}`;
}

export function hasMark(register: Register, { value, mask }: Mark): Nft {
  return nft`${markBits(register, mask)} == ${hex(value)}`;
}

/** Leaves the bits outside the mask, which other programs may use. */
export function setMark(register: Register, { value, mask }: Mark): Nft {
  return nft`${register === "ct" ? nft`ct` : nft`meta`} mark set ${markBits(register, ~mask)} | ${hex(value)}`;
}
