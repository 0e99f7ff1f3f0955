// Leads the answers to a peer's calls back into a tunnel, where its remote subnet stands for the Internet. No flow may
// cover those: they come from this host, from the cluster, or from an address that NAT changes only after routing.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment } from "../../native/converge/state.ts";
import { everything, familyOf, type Family } from "../../native/net/address.ts";
import { packetMark, rulePriority, type Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { routeMetrics } from "../../native/net/routing.ts";
import { devices, hasMark, hex, nft, setMark, type Nft } from "../../native/nftables/syntax.ts";
import { renderMatch } from "../match/render.ts";
import { among, closedSubnets } from "./guards.ts";
import type { Ipsec } from "./model.ts";
import { answerMark, answersTable, fromLansTable } from "./numbers.ts";
import { isThere } from "./plan-routes.ts";
import type { IpsecContext } from "./plan.ts";
import { isWide } from "./selectors.ts";
import { subnetsOf } from "./user-space.ts";

/** The tunnels of one type that any address may call by. */
export interface OpenTunnels {
  isRouteBased: boolean;
  devices: DeviceName[];
  families: Family[];
}

export function openTunnelsOf({ tunnels }: Pick<Ipsec, "tunnels">): OpenTunnels[] {
  return [true, false].flatMap((isRouteBased) => {
    const open = tunnels
      .filter((tunnel) => tunnel.isRouteBased === isRouteBased)
      .flatMap(({ device, children }) =>
        children.flatMap(({ remote }) => subnetsOf(remote).filter(isWide)).map((subnet) => ({ device, subnet })),
      );
    const families = distinct(open.map(({ subnet }) => familyOf(subnet)));
    return open.length > 0 ? { isRouteBased, devices: distinct(open.map(({ device }) => device)), families } : [];
  });
}

/** For the packets that come out of a tunnel. */
export function markCalls(ipsec: Ipsec, claim: Claim): Nft[] {
  return openTunnelsOf(ipsec).map(
    (open) => nft`iifname ${devices(open.devices)} ct state new ${setMark("ct", answerMark(claim, open.isRouteBased))}`,
  );
}

/**
 * The policy-based tunnels' selectors find an answer's SA. A route-based tunnel gets its answers only if a route leads
 * there, as a rule for each device would slow every packet.
 */
function planRouting(open: OpenTunnels, ipsec: Ipsec, { claim, network }: IpsecContext): Fragment {
  const { isRouteBased, families } = open;
  const [device] = open.devices;
  const table = isRouteBased ? fromLansTable(claim) : answersTable(claim);
  const mark = packetMark(claim, answerMark(claim, isRouteBased));
  return {
    routes: (!isRouteBased && isThere(device, ipsec, network) ? families : []).map((family) => ({
      table,
      destination: everything(family),
      metric: routeMetrics.fixed,
      type: "unicast",
      device,
    })),
    rules: families.map((family) => ({ family, priority: rulePriority(claim, "ipsecAnswers"), mark, action: table })),
  };
}

/** An answer to a site's subnet needs no mark, as a flow has it. Each leaves by a tunnel or a LAN, or is dropped. */
function planFilter(open: readonly OpenTunnels[], ipsec: Ipsec, { claim, roles }: IpsecContext): Fragment {
  const closed = closedSubnets(ipsec);
  const toSites = closed.length > 0 ? renderMatch({ destinations: among(closed) }, nft`return`) : [];
  const isAstray = nft`oifname != ${devices([...ipsec.devices, ...roles.lans])}`;
  const parts = open.map(({ isRouteBased }) => {
    const mark = answerMark(claim, isRouteBased);
    const name = nft`ipsec_answer_${hex(mark.value)}`;
    const chain = { name, rules: [...toSites, setMark("meta", packetMark(claim, mark))] };
    return { chain, isAnswer: nft`${hasMark("ct", mark)} ct direction reply` };
  });
  return {
    chains: parts.map(({ chain }) => chain),
    stages: {
      ipsecAnswers: parts.map(({ isAnswer, chain }) => nft`${isAnswer} jump ${chain.name}`),
      ipsecAnswersLeave: parts.map(({ isAnswer }) => nft`${isAnswer} ${isAstray} drop`),
    },
  };
}

export function planAnswers(ipsec: Ipsec, context: IpsecContext): Fragment[] {
  const open = openTunnelsOf(ipsec);
  return [...open.map((tunnels) => planRouting(tunnels, ipsec, context)), planFilter(open, ipsec, context)];
}
