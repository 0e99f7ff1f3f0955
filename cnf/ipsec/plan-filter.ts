// The nftables rules for IPsec that the firewall's model cannot state.
import type { Fragment } from "../../native/converge/state.ts";
import { families, familyOf } from "../../native/net/address.ts";
import { packetMark, type Claim } from "../../native/net/claim.ts";
import type { Chain } from "../../native/nftables/ruleset.ts";
import {
  device,
  devices,
  ip,
  isFamily,
  markBits,
  nft,
  rules,
  setMark,
  setOf,
  type Nft,
} from "../../native/nftables/syntax.ts";
import { renderMatch } from "../match/render.ts";
import { verdictMark, wanMark } from "../routing/numbers.ts";
import { repeatedAddresses } from "../routing/overlaps.ts";
import { internetGuests, outsideDevices } from "./flows.ts";
import { among, clearArrivals, closedSubnets } from "./guards.ts";
import type { Ipsec } from "./model.ts";
import { deviceMtu, ikePorts } from "./numbers.ts";
import type { IpsecContext } from "./plan.ts";

const headerBytes = { 4: 40, 6: 60 } as const;

function clampRules({ devices: names }: Ipsec): Nft[] {
  return families.flatMap((family) => {
    const mss = deviceMtu - headerBytes[family];
    const clamp = nft`${isFamily(family)} tcp option maxseg size > ${mss} tcp option maxseg size set ${mss}`;
    return [nft`iifname ${devices(names)} ${clamp}`, nft`oifname ${devices(names)} ${clamp}`];
  });
}

/**
 * A probe's target or a slice's server may lie in a remote subnet. Without a mark, the reverse-path check of its replies
 * would meet that subnet's unreachable route. The firewall still judges them.
 */
function markOuterReplies(ipsec: Ipsec, { claim, roles }: IpsecContext): Nft[] {
  const closed = closedSubnets(ipsec);
  if (closed.length === 0) return [];
  const mark = setMark("meta", packetMark(claim, verdictMark(claim, "default")));
  return renderMatch({ from: outsideDevices(roles), sources: among(closed) }, nft`fib daddr type local ${mark}`);
}

/** Transport mode has no device. What the kernel has not encrypted or decrypted is dropped, but for IKE and probes. */
function transportGuards({ transportPeers }: Ipsec, { claim }: IpsecContext): Pick<Fragment, "chains" | "stages"> {
  if (transportPeers.length === 0) return {};
  const jumps = (end: Nft, name: Nft): Nft[] =>
    families.flatMap((family) =>
      rules(
        nft`${ip(family)} ${end} ${setOf(transportPeers.filter((peer) => familyOf(peer) === family))} jump ${name}`,
      ),
    );
  const outer = [nft`meta l4proto esp return`, nft`icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } return`];
  const arrive = {
    name: nft`ipsec_transport_in`,
    rules: [
      ...outer,
      nft`udp dport ${setOf(ikePorts)} return`,
      nft`meta l4proto { icmp, icmpv6 } ct state established,related return`,
      nft`meta ipsec missing drop`,
    ],
  };
  const leave = {
    name: nft`ipsec_transport_out`,
    rules: [
      ...outer,
      nft`udp sport ${setOf(ikePorts)} return`,
      nft`meta l4proto { icmp, icmpv6 } ${markBits("meta", claim.wanMarkMask)} != 0 ct mark 0 return`,
      nft`rt ipsec missing drop`,
    ],
  };
  return {
    chains: [arrive, leave],
    stages: { ipsecInput: jumps(nft`saddr`, arrive.name), ipsecLeave: jumps(nft`daddr`, leave.name) },
  };
}

/**
 * A decrypted packet still has its WAN's mark, which an answer could inherit. No policy steers it, unless its peer uses
 * this site's WANs.
 */
function arrivalChain(ipsec: Ipsec, claim: Claim): Chain {
  const guests = internetGuests(ipsec);
  const steered =
    guests &&
    renderMatch({ from: [guests.device], sources: among(guests.subnets) }, nft`fib daddr type != local return`);
  return {
    name: nft`ipsec_arrive`,
    rules: [setMark("meta", wanMark(claim, 0)), ...(steered ?? []), nft`accept`],
  };
}

export function planIpsecFilter(ipsec: Ipsec, context: IpsecContext): Pick<Fragment, "chains" | "stages"> {
  const { claim, roles, wans, network } = context;
  const names = devices(ipsec.devices);
  const transport = transportGuards(ipsec, context);
  const clamp = { name: nft`clamp_ipsec`, rules: rules(...clampRules(ipsec)) };
  const arrivals = arrivalChain(ipsec, claim);
  const hasDevices = ipsec.devices.length > 0;
  // A slice's rules accept its replies before the firewall's are asked.
  const toSlices = clearArrivals(ipsec, roles).flatMap((match) =>
    renderMatch({ ...match, to: roles.attachments }, nft`drop`),
  );
  return {
    chains: [...(hasDevices ? [clamp, arrivals] : []), ...(transport.chains ?? [])],
    stages: {
      ...transport.stages,
      ipsecSteer: [...rules(nft`iifname ${names} jump ${arrivals.name}`), ...markOuterReplies(ipsec, context)],
      // With such addresses this host's own connections keep their WAN's mark, which would lead past the tunnel.
      ipsecOwn:
        repeatedAddresses(wans, network).length > 0
          ? ipsec.devices.map((name) => nft`oifname ${device(name)} accept`)
          : [],
      ipsecForward: [...(hasDevices ? [nft`tcp flags & syn == syn jump ${clamp.name}`] : []), ...toSlices],
    },
  };
}
