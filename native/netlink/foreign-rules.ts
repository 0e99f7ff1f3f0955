// Other programs' rules are read field by field, as they may hold anything that a newer kernel knows.
import * as rt from "netlink/dist/rt/structs.js";
import { getU32 } from "netlink/dist/structs.js";
import { families, fromBytes, type Family } from "../net/address.ts";
import { rulePriority, type Claim } from "../net/claim.ts";
import { loopback } from "../net/device-name.ts";
import { matchesMark, type ForeignRule } from "../net/foreign-rule.ts";
import { mainTable } from "../net/routing.ts";
import { decoder } from "./decoder.ts";
import { field, fields, textOf } from "./fields.ts";
import { hasRouteForAll } from "./routes.ts";
import { FIB_RULE_INVERT, FR_ACT, FRA, ruleHeader as header } from "./rule-message.ts";
import { addressFamilies, type NetlinkSocket } from "./socket.ts";

/** The selectors that are named without their values. */
const otherSelectors = new Map([
  [12, "tun_id"],
  [19, "l3mdev"],
  [20, "uidrange"],
  [22, "ipproto"],
  [23, "sport"],
  [24, "dport"],
  [25, "dscp"],
  [26, "flowlabel"],
]);
const verdicts = new Map([
  [FR_ACT.blackhole, "blackhole"],
  [7, "unreachable"],
  [8, "prohibit"],
]);
const tableNames = new Map([
  [253, "default"],
  [mainTable, "main"],
  [255, "local"],
]);

interface ParsedRule {
  rule: ForeignRule;
  /** Absent if the rule refuses the packet, or jumps past our rules. */
  lookup?: { table: number; shortestPrefix: number };
}

function selectorsOf(message: Buffer): string[] {
  const get = fields(message, header.bytes);
  const [from, to, iif, oif] = [FRA.from, FRA.to, FRA.iif, FRA.oif].map((type) => get(type));
  const tos = message.readUInt8(header.tos);
  return [
    from && `from ${fromBytes(from)}/${message.readUInt8(header.fromLength)}`,
    to && `to ${fromBytes(to)}/${message.readUInt8(header.toLength)}`,
    tos !== 0 && `tos 0x${tos.toString(16)}`,
    iif && `iif ${textOf(iif)}`,
    oif && `oif ${textOf(oif)}`,
    ...[...otherSelectors].map(([type, name]) => get(type) && `${name} …`),
  ].filter((words) => typeof words === "string");
}

function parseRule(message: Buffer, family: Family, claim: Claim): ParsedRule | undefined {
  const get = fields(message, header.bytes);
  const [priority = 0, value = 0, mask, table = 0, target = 0, suppressed] = [
    FRA.priority,
    FRA.mark,
    FRA.mask,
    FRA.table,
    FRA.goto,
    FRA.suppressPrefixLength,
  ].map((type) => {
    const bytes = get(type);
    return bytes && getU32(bytes);
  });
  const code = message.readUInt8(header.action);
  const isLookup = code === FR_ACT.lookup;
  const skipsOurs = code === FR_ACT.goto && target > claim.firstRulePriority;
  const action = isLookup
    ? `lookup ${tableNames.get(table) ?? table}`
    : skipsOurs
      ? `goto ${target}`
      : verdicts.get(code);
  // The last of our rules that our own packets depend on.
  if (action === undefined || priority > rulePriority(claim, "wanBySource")) return undefined;

  const selectors = selectorsOf(message);
  const inverted = (getU32(message.subarray(header.flags, header.bytes)) & FIB_RULE_INVERT) !== 0;
  const mark = mask ? { value, mask } : undefined;
  const markText = mark && `fwmark 0x${value.toString(16)}/0x${mark.mask.toString(16)}`;
  const inputDevice = get(FRA.iif);
  return {
    rule: {
      family,
      priority,
      text: [inverted && "not", ...selectors, markText, action].filter(Boolean).join(" "),
      mark,
      inverted,
      isSelective: selectors.length > 0,
      isForwardOnly: !inverted && inputDevice !== undefined && textOf(inputDevice) !== loopback,
    },
    // The kernel's "none" is -1.
    lookup: isLookup ? { table, shortestPrefix: ((suppressed ?? -1) | 0) + 1 } : undefined,
  };
}

const parseForeignRule = decoder((message: Buffer, claim: Claim, ownProtocols: readonly number[]) => {
  if (ownProtocols.includes(field(message, FRA.protocol, header.bytes)?.[0] ?? 0)) return undefined;
  const family = families.find((one) => addressFamilies[one] === message[header.family]);
  return family && parseRule(message, family, claim);
});

/** Whether the rule may match a packet that has no marks but ours. */
function concernsOurMarks({ mark, inverted }: ForeignRule, claim: Claim): boolean {
  return (
    mark !== undefined && (inverted || (mark.value & mark.mask & ~(claim.wanMarkMask | claim.sliceMarkMask)) === 0)
  );
}

/** For an event: whether it is of another program's rule that may match our marks. */
export function isForeignMarkRule(message: Buffer, claim: Claim): boolean {
  const parsed = parseForeignRule(message, claim, [claim.routeProtocol]);
  return parsed !== undefined && concernsOurMarks(parsed.rule, claim);
}

function earlierRules(socket: NetlinkSocket, claim: Claim, formerClaim: Claim): ParsedRule[] {
  const messages = socket.dump({ operation: "list rules", type: rt.MessageType.GETRULE, body: rt.formatRule({}) });
  const ownProtocols = [claim.routeProtocol, formerClaim.routeProtocol];
  return messages.flatMap((message) => parseForeignRule(message, claim, ownProtocols) ?? []);
}

/** Lists other programs' IPv4 rules that come before ours and lead to this table. */
export function listForeignRulesTo(socket: NetlinkSocket, claim: Claim, table: number): ForeignRule[] {
  return earlierRules(socket, claim, claim).flatMap(({ rule, lookup }) =>
    rule.family === 4 && lookup?.table === table ? rule : [],
  );
}

/**
 * Lists the rules that pick packets by bits of our marks, and those that take all traffic, as a full-tunnel VPN's do.
 * A rule for some addresses or devices alone is the admin's own routing. Rules under `formerClaim` are still ours.
 */
export function listForeignRules(socket: NetlinkSocket, claim: Claim, formerClaim: Claim = claim): ForeignRule[] {
  return earlierRules(socket, claim, formerClaim)
    .filter(({ rule, lookup }) => {
      if (!matchesMark(rule, 0)) return concernsOurMarks(rule, claim);
      if (rule.isSelective && !rule.inverted) return false;
      return !lookup || hasRouteForAll(socket, rule.family, lookup.table, lookup.shortestPrefix);
    })
    .map(({ rule }) => rule);
}
