import type { Fragment } from "../../native/converge/state.ts";
import { familyOf } from "../../native/net/address.ts";
import { hex, ip, nft, sequence, type Nft } from "../../native/nftables/syntax.ts";
import { narrow, protocolNumbers } from "../match/match.ts";
import { renderMatch } from "../match/render.ts";
import type { FilterRule, Firewall, MarkRule, NatRule } from "./model.ts";

export function renderFilter({ match, verdict }: FilterRule): Nft[] {
  if (verdict !== "reject") return renderMatch(match, verdict === "accept" ? nft`accept` : nft`drop`);
  const { protocols = [], icmp } = match;
  const hasTcp = !icmp && (protocols.length === 0 || protocols.includes(protocolNumbers.tcp));
  // A reset ends a connection attempt at once, where some systems retry after an ICMP error.
  const resets = hasTcp
    ? renderMatch({ ...match, protocols: [protocolNumbers.tcp] }, nft`meta l4proto tcp reject with tcp reset`)
    : [];
  return [...resets, ...renderMatch(match, nft`reject`)];
}

function natStatement({ type, address, ports }: NatRule): Nft {
  if (type === "none") return nft`accept`;
  if (type === "masquerade") return nft`masquerade`;
  const range = ports && (ports[0] === ports[1] ? nft`:${ports[0]}` : nft`:${ports[0]}-${ports[1]}`);
  if (!address) return sequence([nft`redirect`, range ? nft`to ${range}` : nft``]);
  const host = familyOf(address) === 6 && range ? nft`[${address}]` : nft`${address}`;
  return nft`${type === "dnat" ? nft`dnat` : nft`snat`} ${ip(address)} to ${host}${range ?? nft``}`;
}

function renderNat(rule: NatRule): Nft[] {
  const match = narrow(rule.match, { family: rule.address && familyOf(rule.address) });
  return match ? renderMatch(match, natStatement(rule)) : [];
}

function renderMark({ match, mark, xor }: MarkRule): Nft[] {
  return renderMatch(
    match,
    nft`meta mark set meta mark & ${hex(~mark.mask)} ${xor ? nft`^` : nft`|`} ${hex(mark.value)}`,
  );
}

export function planFirewall(firewall: Firewall): Fragment {
  const clamp = nft`tcp flags & syn == syn tcp option maxseg size set rt mtu`;
  return {
    stages: {
      untrack: firewall.untracked.flatMap((match) => renderMatch(match, nft`notrack`)),
      userMark: firewall.marks.flatMap(renderMark),
      destinationNat: firewall.destinationNat.flatMap(renderNat),
      clamp: firewall.clamped.flatMap((match) => renderMatch(match, clamp)),
      input: firewall.input.flatMap(renderFilter),
      forward: firewall.forward.flatMap(renderFilter),
      output: firewall.output.flatMap(renderFilter),
      sourceNat: firewall.sourceNat.flatMap(renderNat),
    },
  };
}
