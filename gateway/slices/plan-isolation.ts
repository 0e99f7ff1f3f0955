// Keeps the pods of other namespaces out of an isolated slice. The set of admitted addresses starts empty, and follows
// the pods without a pass. Every packet is checked, so a pod whose namespace leaves the slice loses its connections.
import type { Fragment } from "../../native/converge/state.ts";
import type { Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { anyTunnel, device, digestOf, except, hasMark, nft, type Nft } from "../../native/nftables/syntax.ts";
import type { NumberedSlice } from "./model.ts";
import { translatedMark } from "./numbers.ts";

export interface Isolation {
  slice: NumberedSlice;
  /** False without the cluster's API. The attachment's hosts cannot be told apart then, and are left alone. */
  coversAttachment: boolean;
}

/** Names the set of the addresses of the pods that may use the slice, on the cluster network and in the slice. */
export function admittedSet(slice: string): Nft {
  return nft`services_${digestOf(slice)}_admitted`;
}

/** Names the chain whose one rule counts and drops what isolation refuses. */
export function isolatedChainName({ number }: NumberedSlice): Nft {
  return nft`slice_${number}_isolated`;
}

/** Returns the devices whose hosts are not pods, and which isolation leaves alone. */
export function sparedDevices({ slice: { attachment, topology }, coversAttachment }: Isolation): DeviceName[] {
  const lans = topology?.shares.flatMap(({ devices }) => devices) ?? [];
  return attachment && !coversAttachment ? [attachment, ...lans] : lans;
}

/** It drops and does not reject: a new pod may call before the API server has its address, and then tries again. */
function rulesOf(isolation: Isolation, claim: Claim): Nft[] {
  const { slice, coversAttachment } = isolation;
  const unlessAdmitted = nft`!= @${admittedSet(slice.name)} goto ${isolatedChainName(slice)}`;
  const fromPods = nft`iifname != ${anyTunnel} ${except(nft`iifname`, sparedDevices(isolation).map(device))}`;
  const translated = (["tcp", "udp"] as const).map(
    (protocol) =>
      nft`${hasMark("ct", translatedMark(claim, slice, protocol))} ct direction original ${fromPods} ip saddr ${unlessAdmitted}`,
  );
  if (!slice.attachment || !coversAttachment) return translated;
  return [
    ...translated,
    nft`iifname ${device(slice.attachment)} oifname ${anyTunnel} ip saddr ${unlessAdmitted}`,
    nft`iifname ${anyTunnel} oifname ${device(slice.attachment)} ip daddr ${unlessAdmitted}`,
  ];
}

export function planIsolation(isolations: readonly Isolation[], claim: Claim): Fragment {
  return {
    sets: isolations.map(({ slice }) => ({ name: admittedSet(slice.name), declaration: nft`type ipv4_addr;` })),
    chains: isolations.map(({ slice }) => ({ name: isolatedChainName(slice), rules: [nft`counter drop`] })),
    stages: { isolation: isolations.flatMap((isolation) => rulesOf(isolation, claim)) },
  };
}
