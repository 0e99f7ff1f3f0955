// Gives each connection its WAN. Only a connection's first packet walks the rules; the rest copy its mark.
import type { Fragment } from "../../native/converge/state.ts";
import type { Chain, NamedSet } from "../../native/nftables/ruleset.ts";
import {
  device,
  devices,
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
import type { Claim } from "../../native/values/claim.ts";
import { loopback } from "../../native/values/device-name.ts";
import { distinct } from "../../native/values/diff.ts";
import { namedSets, renderMatch } from "../match/render.ts";
import type { MultiWan, NumberedWan, Policy, PolicyRule, Roles } from "../model.ts";
import { verdictMark, wanMark } from "./numbers.ts";
import { routedFamilies } from "./plan-tables.ts";
import { chainNameOf, planPolicies, type WanHealth } from "./policy.ts";
import { hasWayOut } from "./wans.ts";

const mostStickySources = 65_535;

/** The sources that a sticky rule last sent to a WAN. One set for each, so that one WAN's can be flushed alone. */
export function stickySetName(ruleNumber: number, { number, family }: NumberedWan): Nft {
  return nft`sticky_${ruleNumber}_wan_${number}_ipv${family}`;
}

export function wansOf({ members }: Policy): NumberedWan[] {
  return distinct(members.map(({ wan }) => wan));
}

function planSticky(
  { number, timeoutSeconds }: NonNullable<PolicyRule["sticky"]>,
  policy: Policy,
  claim: Claim,
): { chain: Chain; sets: NamedSet[] } {
  const parts = wansOf(policy).map((wan) => {
    const [name, mark, source] = [stickySetName(number, wan), wanMark(claim, wan.number), nft`${ip(wan.family)} saddr`];
    return {
      set: { name, declaration: nft`type ipv${wan.family}_addr; flags dynamic,timeout; size ${mostStickySources};` },
      recall: nft`${source} @${name} ${setMark("ct", mark)}`,
      // The timeout is here and not on the set, so that editing it keeps the entries.
      remember: nft`${hasMark("ct", mark)} update @${name} { ${source} timeout ${timeoutSeconds}s }`,
    };
  });
  const chainRules = [
    ...parts.map(({ recall }) => recall),
    nft`jump ${chainNameOf(policy)}`,
    ...parts.map(({ remember }) => remember),
  ];
  return { chain: { name: nft`sticky_${number}`, rules: chainRules }, sets: parts.map(({ set }) => set) };
}

function planRules(multiWan: MultiWan, roles: Roles, claim: Claim): Required<Pick<Fragment, "chains" | "sets">> {
  const planned = multiWan.rules.map(({ match, target, sticky }) => {
    if (typeof target === "string")
      return { rules: renderMatch(match, nft`${setMark("ct", verdictMark(claim, target))} return`) };
    const parts = sticky && planSticky(sticky, target, claim);
    return { ...parts, rules: renderMatch(match, nft`goto ${parts?.chain.name ?? chainNameOf(target)}`) };
  });
  // Other programs' networks on this host, such as Docker's, follow only the rules that a user wrote.
  const rest = rules(
    nft`iifname ${devices([...roles.lans, ...roles.attachments])} goto ${chainNameOf(multiWan.defaultPolicy)}`,
  );
  const addressSets = distinct(multiWan.rules.flatMap(({ match }) => match.destinationSet ?? [])).flatMap(namedSets);
  const byName = ({ name }: { name: Nft }): string => name.toString();
  return {
    chains: [
      ...distinct(
        planned.flatMap((part) => ("chain" in part ? (part.chain ?? []) : [])),
        byName,
      ),
      { name: nft`choose_wan`, rules: [...planned.flatMap((part) => part.rules), ...rest] },
    ],
    sets: distinct([...addressSets, ...planned.flatMap((part) => ("sets" in part ? (part.sets ?? []) : []))], byName),
  };
}

/** `health` is for the first content of a policy chain; from then on steering keeps it. */
export function planWanMarks(multiWan: MultiWan, roles: Roles, claim: Claim, health: WanHealth): Fragment {
  const { wans } = multiWan;
  if (routedFamilies(multiWan).length === 0) return {};
  const none = wanMark(claim, 0);
  const isFresh = nft`ct state new ${hasMark("ct", none)}`;
  const wanMarks = wans.map(({ number }) => wanMark(claim, number));
  const marks = [...wanMarks, verdictMark(claim, "unreachable"), verdictMark(claim, "blackhole")];
  // nftables cannot copy some bits of one mark into another, so each value has a chain that sets it.
  const markChains = marks.map((mark): Chain => ({
    name: nft`wan_mark_${hex(mark.value)}`,
    rules: [setMark("meta", mark)],
  }));
  const notWans = except(nft`iifname`, [loopback, ...roles.wans].map(device));
  const { chains, sets } = planRules(multiWan, roles, claim);
  return {
    chains: [...markChains, ...planPolicies(multiWan, claim, health), ...chains],
    sets,
    stages: {
      wanMark: rules(
        ...wans
          .filter(hasWayOut)
          .map(
            (wan) =>
              nft`${isFresh} iifname ${device(wan.device)} ${isFamily(wan.family)} ${setMark("ct", wanMark(claim, wan.number))}`,
          ),
        nft`${isFresh} ${notWans} fib daddr type != { local, broadcast, multicast, anycast } jump choose_wan`,
        nft`${markBits("ct", claim.wanMarkMask)} vmap ${setOf(marks.map(({ value }) => nft`${hex(value)} : jump wan_mark_${hex(value)}`))}`,
      ),
      // A connection that a static route keeps off the WANs must not be flushed with the WAN that it was offered.
      wanUnmark: rules(
        nft`ct state new ${notWans} ${except(nft`oifname`, roles.wans.map(device))} ${markBits("ct", claim.wanMarkMask)} ${setOf(wanMarks.map(({ value }) => hex(value)))} ${setMark("ct", none)}`,
      ),
    },
  };
}
