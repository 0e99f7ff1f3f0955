import type { Fragment } from "../../native/converge/state.ts";
import { device, devices, except, nft, rules, setOf, transport, type Nft } from "../../native/nftables/syntax.ts";
import type { PortOpening, Roles } from "../model.ts";

export interface InputPolicy {
  restPort: number;
  healthPort: number;
  /** Tunnel servers, and what the settings allow. */
  open: readonly PortOpening[];
  /** In a pod, a WAN that no annotation lists is the cluster network, which the kubelet's probes come from. */
  inPod: boolean;
}

const linkMessages = nft`{ echo-request, nd-neighbor-solicit, nd-neighbor-advert, nd-router-advert, mld-listener-query }`;

function inputRules(roles: Roles, policy: InputPolicy): Nft[] {
  const filtered = roles.wans.filter((name) => roles.annotated.includes(name));
  const from = nft`iifname ${devices(filtered)}`;
  const openings = (["tcp", "udp"] as const).map((protocol) => {
    const ports = policy.open.filter((opening) => opening.protocol === protocol).map(({ port }) => port);
    return nft`${from} ${transport(protocol)} dport ${setOf(ports)} accept`;
  });
  return rules(
    nft`iifname ${devices(roles.wans)} tcp dport ${policy.restPort} drop`,
    nft`iifname ${devices(policy.inPod ? filtered : roles.wans)} tcp dport ${policy.healthPort} drop`,
    nft`${from} ct state established,related accept`,
    ...openings,
    nft`${from} icmp type echo-request accept`,
    nft`${from} icmpv6 type ${linkMessages} accept`,
    nft`${from} udp sport . udp dport { 67 . 68, 547 . 546 } accept`,
    nft`${from} drop`,
  );
}

function forwardRules({ wans, lans, attachments, implicitUplinks, annotated }: Roles): Nft[] {
  return rules(
    // NAT passes over an invalid packet, which would leave with its inside address.
    nft`ct state invalid iifname ${devices([...lans, ...attachments])} oifname ${devices(wans)} drop`,
    nft`ct state established,related accept`,
    nft`ct status dnat accept`,
    nft`iifname ${devices(wans)} drop`,
    nft`iifname ${devices(implicitUplinks)} oifname ${devices(lans)} drop`,
    nft`iifname ${devices(annotated)} ${except(nft`oifname`, [...wans, ...lans].map(device))} drop`,
  );
}

/** Keeps WANs from reaching in, and annotated devices out of the cluster network. */
export function planFirewall(roles: Roles, policy: InputPolicy): Fragment {
  return { stages: { wanInput: inputRules(roles, policy), wanForward: forwardRules(roles) } };
}
