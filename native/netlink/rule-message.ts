// Reads a routing rule's message. The library's codec is slow, and cannot read every rule that the kernel can hold.
import { getU32 } from "netlink/dist/structs.js";
import { fromBytes, prefixFrom, type Prefix } from "../net/address.ts";
import { parseDeviceName } from "../net/device-name.ts";
import type { Rule } from "../net/routing.ts";
import { decoder } from "./decoder.ts";
import { fields, textOf } from "./fields.ts";
import { addressFamilies } from "./socket.ts";

/** Of `struct fib_rule_hdr`. */
export const ruleHeader = { family: 0, toLength: 1, fromLength: 2, tos: 3, action: 7, flags: 8, bytes: 12 } as const;
export const FRA = {
  to: 1,
  from: 2,
  iif: 3,
  goto: 4,
  priority: 6,
  mark: 10,
  suppressPrefixLength: 14,
  table: 15,
  mask: 16,
  oif: 17,
  protocol: 21,
} as const;
export const FR_ACT = { lookup: 1, goto: 2, blackhole: 6 } as const;
export const FIB_RULE_INVERT = 2;
const noneSuppressed = 0xffff_ffff;

/** For our own rules. It leaves out the selectors that we never set. */
export const parseRuleMessage = decoder((message: Buffer): Rule => {
  const get = fields(message, ruleHeader.bytes);
  const number = (type: number): number | undefined => {
    const bytes = get(type);
    return bytes && getU32(bytes);
  };
  const prefix = (type: number, lengthOffset: number): Prefix | undefined => {
    const bytes = get(type);
    return bytes && prefixFrom(fromBytes(bytes), message.readUInt8(lengthOffset));
  };
  const action = message.readUInt8(ruleHeader.action);
  const verdict = action === FR_ACT.blackhole ? "blackhole" : "unreachable";
  const target = number(FRA.goto);
  const mask = number(FRA.mask);
  const suppressed = number(FRA.suppressPrefixLength);
  const isInverted = (getU32(message.subarray(ruleHeader.flags, ruleHeader.bytes)) & FIB_RULE_INVERT) !== 0;
  return {
    family: message[ruleHeader.family] === addressFamilies[4] ? 4 : 6,
    priority: number(FRA.priority) ?? 0,
    inverted: isInverted || undefined,
    from: prefix(FRA.from, ruleHeader.fromLength),
    to: prefix(FRA.to, ruleHeader.toLength),
    inputDevice: parseDeviceName(textOf(get(FRA.iif))),
    mark: mask === undefined ? undefined : { value: number(FRA.mark) ?? 0, mask },
    action: action === FR_ACT.lookup ? (number(FRA.table) ?? 0) : target ? { goto: target } : verdict,
    suppressedLength: suppressed === noneSuppressed ? undefined : suppressed,
  };
});
