import * as rt from "netlink/dist/rt/structs.js";
import { putU32 } from "netlink/dist/structs.js";
import { distinct } from "../collections/diff.ts";
import { families, lengthOf, toBytes } from "../net/address.ts";
import { describeRule, type Rule } from "../net/routing.ts";
import { field } from "./fields.ts";
import { FRA, parseRuleMessage, ruleHeader } from "./rule-message.ts";
import { addressFamilies, writeFlags, type NetlinkSocket, type Sieve } from "./socket.ts";

const listAttempts = 8;

export function isOwnRule(message: Buffer, protocol: number): boolean {
  return field(message, FRA.protocol, ruleHeader.bytes)?.[0] === protocol;
}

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
    if (isRepeated && single.length === messages.length) return messages.map(parseRuleMessage);
    if (attempt === listAttempts) return (isSteady ? messages : single).map(parseRuleMessage);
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
