import * as rt from "netlink/dist/rt/structs.js";
import { getU32, putU32 } from "netlink/dist/structs.js";
import { families, fromBytes, lengthOf, prefixFrom, toBytes } from "../values/address.ts";
import { parseDeviceName } from "../values/device-name.ts";
import { describeRule, type Rule } from "../values/routing.ts";
import { decoder } from "./decoder.ts";
import { parsedOnce } from "./parsed-once.ts";
import { addressFamilies, writeFlags, type NetlinkSocket } from "./socket.ts";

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

export function isOwnRule(message: Buffer, protocol: number): boolean {
  return decoder(rt.parseRuleMessage)(message).attrs.protocol === protocol;
}

const parseRules = parsedOnce((message) => {
  const parsed = rt.parseRuleMessage(message);
  const isIp = families.some((family) => addressFamilies[family] === parsed.data.family);
  return isIp ? { protocol: parsed.attrs.protocol, rule: toRule(parsed) } : undefined;
});

export function listOwnRules(socket: NetlinkSocket, protocol: number): Rule[] {
  const messages = socket.dump({ operation: "list rules", type: rt.MessageType.GETRULE, body: rt.formatRule({}) });
  return parseRules(messages).flatMap((parsed) => (parsed?.protocol === protocol ? parsed.rule : []));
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
