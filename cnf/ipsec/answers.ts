// Leads the answers to a peer's calls back into its tunnel, if its remote subnet stands for the Internet. A flow does not
// always cover them: they may come from this host, from the cluster, or from an address that NAT changes after routing.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment } from "../../native/converge/state.ts";
import { everything, familyOf, networkOf, type Family } from "../../native/net/address.ts";
import { packetMark, rulePriority, type Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf } from "../../native/net/network.ts";
import { routeMetrics, type Rule } from "../../native/net/routing.ts";
import type { Chain } from "../../native/nftables/ruleset.ts";
import { device, devices, hex, markBits, nft, rules, setMark, setOf, type Nft } from "../../native/nftables/syntax.ts";
import { limits } from "../../native/parsing/limits.ts";
import { renderMatch } from "../match/render.ts";
import { among, closedSubnets } from "./guards.ts";
import type { Ipsec } from "./model.ts";
import { answerMark, answersTable, callMark, deviceNumberOf, fromLansTable, subnetsTable } from "./numbers.ts";
import { isThere } from "./plan-routes.ts";
import type { IpsecContext } from "./plan.ts";
import { isWide } from "./selectors.ts";
import { subnetsOf } from "./user-space.ts";

/** The tunnels of one type that any address may call by. */
export interface OpenTunnels {
  isRouteBased: boolean;
  devices: { name: DeviceName; number: number }[];
  families: Family[];
}

export function openTunnelsOf({ tunnels }: Pick<Ipsec, "tunnels">): OpenTunnels[] {
  return [true, false].flatMap((isRouteBased) => {
    const open = tunnels
      .filter((tunnel) => tunnel.isRouteBased === isRouteBased)
      .flatMap(({ device: name, interfaceId, children }) =>
        children
          .flatMap(({ remote }) => subnetsOf(remote).filter(isWide))
          .map((subnet) => ({ name, number: deviceNumberOf(interfaceId), family: familyOf(subnet) })),
      );
    const families = distinct(open.map(({ family }) => family));
    return open.length > 0 ? { isRouteBased, devices: distinct(open, ({ name }) => name), families } : [];
  });
}

/**
 * The policy-based tunnels' selectors find an answer's SA. A route-based tunnel gets its answers only if a route leads
 * there, as a rule for each device would slow every packet. This host's marked packets need their own rule for the subnets.
 */
function planRouting(open: OpenTunnels, ipsec: Ipsec, { claim, network }: IpsecContext): Fragment {
  const { isRouteBased, families } = open;
  const shared = isRouteBased ? undefined : open.devices[0]?.name;
  const table = isRouteBased ? fromLansTable(claim) : answersTable(claim);
  const mark = packetMark(claim, answerMark(claim, isRouteBased));
  const ruleTo =
    (action: number, step: "ipsecAnswers" | "ipsecAnswersToSubnets") =>
    (family: Family): Rule => ({ family, priority: rulePriority(claim, step), mark, action });
  return {
    routes: (isThere(shared, ipsec, network) ? families : []).map((family) => ({
      table,
      destination: everything(family),
      metric: routeMetrics.fixed,
      type: "unicast",
      device: shared,
    })),
    rules: [
      ...distinct(closedSubnets(ipsec).map(familyOf)).map(ruleTo(subnetsTable(claim), "ipsecAnswersToSubnets")),
      ...families.map(ruleTo(table, "ipsecAnswers")),
    ],
  };
}

/** The selectors of these tunnels admit any source, so a peer could pose as a host on a LAN. */
function callsChain(open: OpenTunnels["devices"], { claim, roles, network }: IpsecContext): Chain {
  const lans = roles.lans.flatMap((name) => prefixesOf(network.devices.get(name)).map(networkOf));
  return {
    name: nft`ipsec_call`,
    rules: [
      ...(lans.length > 0 ? renderMatch({ sources: among(lans) }, nft`drop`) : []),
      nft`ct state != new return`,
      ...open.map(({ name, number }) => nft`iifname ${device(name)} ${setMark("ct", callMark(claim, number))}`),
    ],
  };
}

/** An answer leaves by the device of its call. One to a site's subnet, and an untracked reset, may take any tunnel's. */
function guardChain(open: OpenTunnels["devices"], ipsec: Ipsec, claim: Claim): Chain {
  const closed = closedSubnets(ipsec);
  const to = ipsec.devices;
  const ways = open.map(({ name, number }) => nft`${hex(callMark(claim, number).value)} . ${device(name)}`);
  return {
    name: nft`ipsec_answer`,
    rules: rules(
      nft`${markBits("ct", claim.sliceMarkMask)} . oifname ${setOf(ways)} return`,
      ...(closed.length > 0 ? renderMatch({ to, destinations: among(closed) }, nft`return`) : []),
      // An XFRM interface sends the packet through this hook again, with the WAN's device, before it is encrypted.
      ...(ipsec.facts.esp === "kernel" ? [nft`rt ipsec exists return`] : []),
      nft`ct state untracked oifname ${devices(to)} return`,
      nft`drop`,
    ),
  };
}

function planFilter(open: OpenTunnels["devices"], ipsec: Ipsec, context: IpsecContext): Fragment {
  const { claim } = context;
  const calls = callsChain(open, context);
  const guard = guardChain(open, ipsec, claim);
  const callValue = (number: number): Nft => hex(callMark(claim, number).value);
  const types = [
    { calledBy: callValue(0), mark: packetMark(claim, answerMark(claim, false)) },
    {
      calledBy: nft`${callValue(1)}-${callValue(limits.ipsecTunnels)}`,
      mark: packetMark(claim, answerMark(claim, true)),
    },
  ];
  const answerValues = setOf(types.map(({ mark }) => hex(mark.value)));
  return {
    chains: [calls, guard],
    stages: {
      ipsecCalls: rules(nft`iifname ${devices(open.map(({ name }) => name))} jump ${calls.name}`),
      ipsecAnswers: types.map(
        ({ calledBy, mark }) =>
          nft`${markBits("ct", claim.sliceMarkMask)} ${calledBy} ct direction reply ${setMark("meta", mark)}`,
      ),
      ipsecAnswersLeave: [nft`${markBits("meta", claim.sliceMarkMask)} ${answerValues} jump ${guard.name}`],
    },
  };
}

/** The guard also stands for a tunnel that no longer runs, whose connections may still be open. */
export function planAnswers(ipsec: Ipsec, context: IpsecContext): Fragment[] {
  const open = openTunnelsOf(ipsec);
  if (open.length + ipsec.refused.length === 0) return [];
  const openDevices = open.flatMap((tunnels) => tunnels.devices);
  return [...open.map((tunnels) => planRouting(tunnels, ipsec, context)), planFilter(openDevices, ipsec, context)];
}
