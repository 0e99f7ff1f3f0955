// Gives each connection its WAN. Only a connection's first packet walks the rules; the rest copy its mark.
import { distinct } from "../../native/collections/diff.ts";
import { incremental } from "../../native/collections/incremental.ts";
import type { Fragment } from "../../native/converge/state.ts";
import { familyOf, type Family } from "../../native/net/address.ts";
import { packetMark, type Claim } from "../../native/net/claim.ts";
import { loopback } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { Chain, NamedSet } from "../../native/nftables/ruleset.ts";
import {
  anyTunnel,
  device,
  devices,
  digestOf,
  except,
  hasMark,
  hex,
  ip,
  isFamily,
  markBits,
  nft,
  rules,
  setMark,
  setOf,
  type Nft,
} from "../../native/nftables/syntax.ts";
import { limits } from "../../native/parsing/limits.ts";
import { namedSets, renderMatch } from "../match/render.ts";
import { verdicts, type MultiWan, type NumberedWan, type Policy, type PolicyRule, type WanLinks } from "../model.ts";
import type { Roles } from "../roles.ts";
import { verdictMark, wanMark } from "./numbers.ts";
import { planTrafficChains, repliesChainName, requestsChainName } from "./plan-traffic.ts";
import { chainNameOf } from "./policy.ts";
import { hasEgress } from "./wans.ts";

const mostUncutRules = 128;
const meanPieceRules = 32;

/** The sources that a sticky rule last sent to a WAN. One set for each, so that one WAN's can be flushed alone. */
export function stickySetName(ruleNumber: number, { number, family }: NumberedWan): Nft {
  return nft`sticky_${ruleNumber}_wan_${number}_ipv${family}`;
}

export function isStickySetName(name: string): boolean {
  return /^sticky_\d+_wan_\d+_ipv[46]$/.test(name);
}

/**
 * An entry stops counting when its time is up, and the kernel only frees it later. By default it looks through every
 * set's whole table each second for that, which takes a tenth of a core for 200 empty sets.
 */
const stickySetOptions = nft`flags dynamic,timeout; size ${limits.stickySources}; gc-interval 120s;`;
const stickySetDeclarations = {
  4: nft`type ipv4_addr; ${stickySetOptions}`,
  6: nft`type ipv6_addr; ${stickySetOptions}`,
} as const;

export function wansOf({ members }: Policy): NumberedWan[] {
  return distinct(members.map(({ wan }) => wan));
}

type StickyRule = NonNullable<PolicyRule["sticky"]> & { policy: Policy; claim: Claim };

function stickyChainName(ruleNumber: number): Nft {
  return nft`sticky_${ruleNumber}`;
}

function planSticky({ number, timeoutSeconds, policy, claim }: StickyRule): { chain: Chain; sets: NamedSet[] } {
  const parts = wansOf(policy).map((wan) => {
    const name = stickySetName(number, wan);
    const mark = wanMark(claim, wan.number);
    const source = nft`${ip(wan.family)} saddr`;
    return {
      set: { name, declaration: stickySetDeclarations[wan.family] },
      recall: nft`${source} @${name} ${setMark("ct", mark)}`,
      // A source that a stall has moved is in the new WAN's set alone, or it would be drawn again for each connection.
      forget: nft`${markBits("ct", mark.mask)} != ${hex(mark.value)} delete @${name} { ${source} }`,
      // The timeout is here and not on the set, so that editing it keeps the entries.
      remember: nft`${hasMark("ct", mark)} update @${name} { ${source} timeout ${timeoutSeconds}s }`,
    };
  });
  const chainRules = [
    ...parts.map(({ recall }) => recall),
    nft`jump ${chainNameOf(policy)}`,
    ...parts.map(({ remember }) => remember),
    ...parts.map(({ forget }) => forget),
  ];
  return { chain: { name: stickyChainName(number), rules: chainRules }, sets: parts.map(({ set }) => set) };
}

/** What one of the user's rules adds. */
interface PlannedRule {
  rules: Nft[];
  sticky?: { chain: Chain; sets: NamedSet[] };
}

const planRule = incremental(
  ({ match, target, sticky }: PolicyRule, claim: Claim): PlannedRule => {
    if (typeof target === "string")
      return { rules: renderMatch(match, nft`${setMark("ct", verdictMark(claim, target))} return`) };
    return {
      rules: renderMatch(match, nft`goto ${sticky ? stickyChainName(sticky.number) : chainNameOf(target)}`),
      sticky: sticky && planSticky({ policy: target, claim, ...sticky }),
    };
  },
  ({ name }) => name,
);

/** Whether a piece ends with this rule. The rule's own text decides, so that one more rule moves no other piece's ends. */
function endsPiece(rule: Nft): boolean {
  return parseInt(digestOf(rule).toString(), 16) % meanPieceRules === 0;
}

/**
 * A chain is rewritten whole, which takes nft 60 ms for 1,000 rules. So a long list is cut into pieces, each a chain
 * named for its last rule, so that most edits rewrite one piece and nothing else. A rule that matches always sets a mark, and that ends the walk.
 */
function inPieces(all: Nft[], claim: Claim): { pieces: Chain[]; walk: Nft[] } {
  if (all.length <= mostUncutRules) return { pieces: [], walk: all };
  const ends = all.flatMap((rule, index) => (index === all.length - 1 || endsPiece(rule) ? index + 1 : []));
  const uses = new Map<string, number>();
  const pieces = ends.map((end, index) => {
    const last = digestOf(all[end - 1]);
    // The same rule may stand twice.
    const use = (uses.get(last.toString()) ?? 0) + 1;
    uses.set(last.toString(), use);
    return { name: nft`choose_wan_${last}_${use}`, rules: all.slice(ends[index - 1], end) };
  });
  const chosen = nft`${markBits("ct", claim.wanMarkMask)} != 0 return`;
  return { pieces, walk: pieces.flatMap(({ name }) => [nft`jump ${name}`, chosen]) };
}

/** Plans the chain `choose_wan`, which has the user's rules and then the default policy. */
export function planWanRules(multiWan: MultiWan, roles: Roles, claim: Claim): Fragment {
  if (multiWan.families.length === 0) return {};
  const planned = multiWan.rules.map((rule) => planRule(rule, claim));
  const stickies = planned.map(({ sticky }) => sticky).filter((sticky) => sticky !== undefined);
  // Other programs' networks on this host, such as Docker's, follow only the rules that a user wrote.
  const rest = rules(
    nft`iifname ${devices([...roles.lans, ...roles.attachments])} goto ${chainNameOf(multiWan.defaultPolicy)}`,
  );
  const addressSets = distinct(multiWan.rules.flatMap(({ match }) => match.destinationSet ?? [])).flatMap(namedSets);
  const { pieces, walk } = inPieces(
    planned.flatMap((rule) => rule.rules),
    claim,
  );
  const byName = ({ name }: { name: Nft }): string => name.toString();
  return {
    chains: [
      ...distinct(
        stickies.map(({ chain }) => chain),
        byName,
      ),
      ...pieces,
      { name: nft`choose_wan`, rules: [...walk, ...rest] },
    ],
    sets: distinct([...addressSets, ...stickies.flatMap(({ sets }) => sets)], byName),
  };
}

/**
 * A connection belongs to the WAN that it leaves by. A static route may have chosen another than its policy did. One
 * that only follows the main table's default route must stay when that fails over, as its NAT would not survive a move.
 */
function planPins({ wans }: WanLinks, hostFamilies: readonly Family[], claim: Claim): Chain {
  const pins = wans
    .filter((wan) => wan.enabled && hasEgress(wan))
    .flatMap((wan) => {
      const { family, nextHop, direct } = wan;
      const leaves = nft`oifname ${device(wan.device)} ${isFamily(family)}`;
      const pin = setMark("ct", wanMark(claim, wan.number));
      const isByNextHop =
        nextHop && !direct && familyOf(nextHop) === family ? nft`rt ${ip(family)} nexthop ${nextHop}` : nft``;
      const isMarked = nft`${markBits("ct", claim.wanMarkMask)} != 0`;
      return [
        nft`${leaves} ${isMarked} ${pin}`,
        ...(hostFamilies.includes(family) ? [nft`${leaves} ${isByNextHop} ${pin}`] : []),
      ];
    });
  return { name: nft`pin_wan`, rules: [nft`${hasMark("ct", verdictMark(claim, "default"))} return`, ...pins] };
}

/** `network` tells a WAN's neighbours from the hosts beyond its next hop. */
export function planWanMarks(
  multiWan: WanLinks,
  roles: Roles,
  claim: Claim,
  network: Network,
  hostFamilies: readonly Family[],
): Fragment {
  const { wans, exits } = multiWan;
  if (multiWan.families.length === 0) return {};
  const none = wanMark(claim, 0);
  const isUnmarked = hasMark("ct", none);
  const wanMarks = wans.map(({ number }) => wanMark(claim, number));
  const exitMarks = exits.map(({ number }) => wanMark(claim, number));
  const marks = [...wanMarks, ...exitMarks, ...verdicts.map((verdict) => verdictMark(claim, verdict))];
  const countReplies = (wan: NumberedWan | undefined): Nft[] =>
    wan ? [nft`iifname ${device(wan.device)} goto ${repliesChainName(wan)}`] : [];
  const countRequests = wans.map(
    (wan) => nft`${hex(wanMark(claim, wan.number).value)} : jump ${requestsChainName(wan)}`,
  );
  // nftables cannot copy some bits of one mark into another, so each value has a chain that sets it.
  const markChains = marks.map((mark, index): Chain => ({
    name: nft`wan_mark_${hex(mark.value)}`,
    rules: [setMark("meta", packetMark(claim, mark)), ...countReplies(wans[index])],
  }));
  const notWans = except(nft`iifname`, [loopback, ...roles.wans].map(device));
  const arrivals = {
    name: nft`steer_new`,
    rules: [
      ...wans
        .filter(hasEgress)
        .map(
          (wan) =>
            nft`${isUnmarked} iifname ${device(wan.device)} ${isFamily(wan.family)} ${setMark("ct", wanMark(claim, wan.number))}`,
        ),
      nft`${isUnmarked} ${notWans} fib daddr type != { local, broadcast, multicast, anycast } jump choose_wan`,
    ],
  };
  const departures = {
    name: nft`forward_new`,
    rules: rules(
      // A connection that a static route keeps off the WANs must not be flushed with the WAN that it was offered.
      nft`${notWans} ${except(nft`oifname`, roles.wans.map(device))} ${markBits("ct", claim.wanMarkMask)} ${setOf(wanMarks.map(({ value }) => hex(value)))} ${setMark("ct", none)}`,
      nft`${notWans} oifname ${devices(roles.wans)} jump pin_wan`,
      nft`oifname != ${anyTunnel} ${markBits("ct", claim.wanMarkMask)} ${setOf(exitMarks.map(({ value }) => hex(value)))} ${setMark("ct", none)}`,
      nft`${markBits("ct", claim.wanMarkMask)} vmap ${setOf(countRequests)}`,
    ),
  };
  return {
    chains: [
      ...wans.flatMap((wan) => planTrafficChains(wan, network)),
      ...markChains,
      planPins(multiWan, hostFamilies, claim),
      arrivals,
      departures,
    ],
    // What only a new connection needs is in chains of its own, so that all other packets pass it with one test.
    stages: {
      wanMark: [
        nft`ct state new jump ${arrivals.name}`,
        nft`${markBits("ct", claim.wanMarkMask)} vmap ${setOf(marks.map(({ value }) => nft`${hex(value)} : jump wan_mark_${hex(value)}`))}`,
      ],
      wanUnmark: [nft`ct state new jump ${departures.name}`],
    },
  };
}
