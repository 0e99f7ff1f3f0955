import * as rt from "netlink/dist/rt/structs.js";
import { getU32, putU32 } from "netlink/dist/structs.js";
import { distinct } from "../collections/diff.ts";
import { families, fromBytes, lengthOf, prefixFrom, toBytes } from "../net/address.ts";
import { parseDeviceName } from "../net/device-name.ts";
import { describeRule, type Rule } from "../net/routing.ts";
import { field } from "./fields.ts";
import { parsedOnce } from "./parsed-once.ts";
import { addressFamilies, writeFlags, type NetlinkSocket, type Sieve } from "./socket.ts";

const noneSuppressed = 0xffff_ffff;

function toRule({ data, attrs }: rt.RuleMessage): Rule {
  const verdict = data.action === "blackhole" ? "blackhole" : "unreachable";
  const suppressed = attrs.suppressPrefixlen ? getU32(attrs.suppressPrefixlen) : noneSuppressed;
  return {
    family: data.family === addressFamilies[4] ? 4 : 6,
    priority: attrs.priority ?? 0,
    inverted: data.flags?.invert,
    from: attrs.src && prefixFrom(fromBytes(attrs.src), data.srcLen),
    to: attrs.dst && prefixFrom(fromBytes(attrs.dst), data.dstLen),
    inputDevice: parseDeviceName(attrs.iifname ?? ""),
    mark: attrs.fwmask === undefined ? undefined : { value: attrs.fwmark ?? 0, mask: attrs.fwmask },
    action: data.action === "toTbl" ? (attrs.table ?? 0) : attrs.goto ? { goto: attrs.goto } : verdict,
    suppressedLength: suppressed === noneSuppressed ? undefined : suppressed,
  };
}

/** Of `struct fib_rule_hdr`. */
const headerBytes = 12;
const FRA_PROTOCOL = 21;
const listAttempts = 8;

/** The library cannot read every rule that the kernel can hold, so it gets only those that pass this. */
export function isOwnRule(message: Buffer, protocol: number): boolean {
  return field(message, FRA_PROTOCOL, headerBytes)?.[0] === protocol;
}

const parseRules = parsedOnce((message) => toRule(rt.parseRuleMessage(message)));

function dumpOwnRules(socket: NetlinkSocket, protocol: number): Buffer[] {
  const sieve: Sieve = (bytes, start, end) => isOwnRule(bytes.subarray(start, end), protocol);
  return socket
    .dump({ operation: "list rules", type: rt.MessageType.GETRULE, body: rt.formatRule({}), sieve })
    .filter((message) => isOwnRule(message, protocol) && families.some((one) => addressFamilies[one] === message[0]));
}

let latest = Buffer.alloc(0);

/**
 * Lists our rules. Another program's change can make a dump skip or repeat one, with no warning, so this dumps until
 * two in a row are equal. A duplicate counts only if every attempt shows it, as the caller will delete it.
 */
export function listOwnRules(socket: NetlinkSocket, protocol: number): Rule[] {
  let isSteady = true;
  for (let attempt = 1; ; attempt++) {
    const before = latest;
    const messages = dumpOwnRules(socket, protocol);
    latest = Buffer.concat(messages);
    const isRepeated = latest.equals(before);
    isSteady &&= isRepeated || attempt === 1;
    const single = distinct(messages, (message) => message.toString("latin1"));
    if (isRepeated && single.length === messages.length) return parseRules(messages);
    if (attempt === listAttempts) return parseRules(isSteady ? messages : single);
  }
}

/** In a deletion an absent field matches any value, so rules that share a priority must set the same fields. */
export function writeRule(socket: NetlinkSocket, verb: "add" | "delete", protocol: number, rule: Rule): void {
  const { action, suppressedLength } = rule;
  const header = rt.formatRule({
    family: addressFamilies[rule.family],
    flags: rule.inverted ? { invert: true } : {},
    srcLen: rule.from && lengthOf(rule.from),
    dstLen: rule.to && lengthOf(rule.to),
    action: typeof action === "number" ? "toTbl" : typeof action === "string" ? action : "goto",
  });
  const fields = rt.formatRuleAttrs({
    protocol,
    priority: rule.priority,
    src: rule.from && toBytes(rule.from),
    dst: rule.to && toBytes(rule.to),
    iifname: rule.inputDevice,
    fwmark: rule.mark?.value,
    fwmask: rule.mark?.mask,
    table: typeof action === "number" ? action : undefined,
    goto: typeof action === "object" ? action.goto : undefined,
    suppressPrefixlen: suppressedLength === undefined ? undefined : putU32(suppressedLength),
  });
  socket.request({
    operation: `${verb} rule ${describeRule(rule)}`,
    type: verb === "add" ? rt.MessageType.NEWRULE : rt.MessageType.DELRULE,
    flags: verb === "add" ? writeFlags.create : 0,
    body: [header, fields],
  });
}
