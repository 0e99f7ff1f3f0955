// Clamps the MSS on every WAN, as many providers send no "fragmentation needed".
import type { Fragment } from "../../native/converge/state.ts";
import type { Network } from "../../native/net/network.ts";
import { device, isFamily, nft } from "../../native/nftables/syntax.ts";
import type { Wan } from "../model.ts";
import { routeMtuOf } from "./plan-tables.ts";

const headerBytes = { 4: 40, 6: 60 } as const;

/** The MTU is written out, as `rt mtu` looks up the way back without the connection's mark, and may find another WAN. */
export function planWanClamps(wans: readonly Wan[], network: Network): Fragment {
  const clamps = wans.flatMap((wan) => {
    const live = network.devices.get(wan.device);
    if (!live) return [];
    const mss = Math.min(live.mtu, routeMtuOf(wan, network) ?? Infinity, 0xffff) - headerBytes[wan.family];
    const clamp = nft`${isFamily(wan.family)} tcp option maxseg size > ${mss} tcp option maxseg size set ${mss}`;
    return [nft`iifname ${device(wan.device)} ${clamp}`, nft`oifname ${device(wan.device)} ${clamp}`];
  });
  if (clamps.length === 0) return {};
  return {
    chains: [{ name: nft`clamp_wans`, rules: clamps }],
    stages: { wanClamp: [nft`tcp flags & syn == syn jump clamp_wans`] },
  };
}
