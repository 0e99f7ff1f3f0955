import {
  isAlias,
  isCollection,
  isMap,
  isNode,
  isPair,
  isScalar,
  type Document,
  type Node,
  type YAMLMap,
  YAMLParseError,
} from "yaml";
import { grouped, tooDeep } from "./extent.ts";
import { limits } from "./limits.ts";
import { PastLimit } from "./yaml-stream.ts";

function offsetOf(node: unknown): number {
  return (isNode(node) ? node.range?.[0] : undefined) ?? 0;
}

function refuse(node: unknown, message: string): never {
  throw new YAMLParseError([offsetOf(node), offsetOf(node)], "UNEXPECTED_TOKEN", message);
}

function requireUniqueKeys({ items }: YAMLMap): void {
  const seen = new Set<unknown>();
  for (const { key } of items) {
    if (!isScalar(key)) continue;
    if (seen.has(key.value)) refuse(key, "this key stands twice");
    seen.add(key.value);
  }
}

interface Anchored {
  node: Node;
  /** What it stands for. Undefined until its end. */
  extent?: { values: number; characters: number; levels: number };
}

const tooMany =
  `with its aliases written out, a file may have at most ${grouped(limits.fileTokens)} keys and values, ` +
  `and ${limits.fileBytes / 2 ** 20} MiB. Use fewer aliases.`;

/** Puts each alias's node in its place, and holds one file, as it would be without aliases, to the limits. */
export class AliasExpander {
  private readonly anchors = new Map<string, Anchored>();
  private values = 0;
  private characters = 0;

  /** Throws PastLimit, or a YAMLParseError for a repeated key or an alias that names nothing. */
  expand(document: Document): void {
    this.anchors.clear();
    this.expandAt(document, "contents", 0);
  }

  /** Returns how many levels of lists and mappings are there. */
  private expandAt<Holder>(holder: Holder, place: keyof Holder, depth: number): number {
    const node = holder[place];
    if (isPair(node)) return Math.max(this.expandAt(node, "key", depth), this.expandAt(node, "value", depth));
    if (!isNode(node)) return 0;
    if (!isAlias(node)) return this.measure(node, depth);
    const { node: meant, extent } = this.anchors.get(node.source) ?? {};
    if (!extent) refuse(node, "aliases must name an anchor that has ended before them");
    holder[place] = meant as Holder[keyof Holder];
    this.values += extent.values;
    this.characters += extent.characters;
    if (this.values > limits.fileTokens || this.characters > limits.fileBytes)
      throw new PastLimit(offsetOf(node), tooMany);
    if (depth + extent.levels > limits.nesting) throw new PastLimit(offsetOf(node), tooDeep);
    return extent.levels;
  }

  private measure(node: Node, depth: number): number {
    const anchored: Anchored = { node };
    if (node.anchor) this.anchors.set(node.anchor, anchored);
    const { values, characters } = this;
    let levels = 0;
    this.values++;
    if (isScalar(node)) this.characters += node.source?.length ?? 0;
    if (isCollection(node)) {
      if (depth === limits.nesting) throw new PastLimit(offsetOf(node), tooDeep);
      for (const index of node.items.keys()) levels = Math.max(levels, this.expandAt(node.items, index, depth + 1));
      levels++;
    }
    if (isMap(node)) requireUniqueKeys(node);
    anchored.extent = { values: this.values - values, characters: this.characters - characters, levels };
    return levels;
  }
}
