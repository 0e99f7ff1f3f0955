import type { Family } from "./address.ts";
import type { Mark } from "./claim.ts";

/** Another program's routing rule that comes before ours, and can keep a packet from reaching them. */
export interface ForeignRule {
  family: Family;
  priority: number;
  /** In `ip rule`'s words, without the priority. */
  text: string;
  mark?: Mark;
  /** The rule has `not`: it applies to the packets that its selectors, taken together, do not match. */
  inverted: boolean;
  /** It has selectors besides the mark, such as an address or a device. */
  isSelective: boolean;
  /** It is only for packets that came in by some device, and so not for this host's own. */
  isForwardOnly: boolean;
}

/** Whether the rule matches some packets with this mark. */
export function matchesMark({ mark, inverted, isSelective }: ForeignRule, value: number): boolean {
  const isEqual = !mark || ((value ^ mark.value) & mark.mask) === 0;
  return inverted ? isSelective || !isEqual : isEqual;
}
