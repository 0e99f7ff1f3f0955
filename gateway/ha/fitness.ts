// Which of its networks a gateway has lost. It does no I/O.
import type { Address, Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Candidacy } from "./election.ts";
import { ticksIn } from "./ticks.ts";

/** A LAN, an attachment or a WAN, or another device that has a shared address. */
export interface HaNetwork {
  name: DeviceName;
  /** 0 while the device is missing. */
  index: number;
  /** Empty on a point-to-point link. */
  mac: string;
  carrier: boolean;
  role: "lan" | "wan" | "none";
  isMetered: boolean;
  /** Neighbours that answer ARP: a WAN's next hop, or some hosts of a LAN. */
  witnesses: Address[];
  /** What the probes say of a WAN. They are the active one's if this gateway has no address to probe from. */
  verdict?: { isOnline: boolean; isOwn: boolean };
  shared: { prefix: Prefix; isPresent: boolean }[];
}

const missesForLoss = 4;
const slowTicks = ticksIn(1000);

/** Asks some neighbours by ARP: at each tick until it has a verdict, and then once a second. */
export class Questioning {
  private misses = 0;
  private isAnswered = false;
  private restTicks = 0;

  get hasFailed(): boolean {
    return this.misses > missesForLoss;
  }

  /** Some neighbour has answered, and has not been missed for long since. */
  get hasAnswer(): boolean {
    return this.isAnswered && !this.hasFailed;
  }

  /** Returns whether to ask now. */
  tick(): boolean {
    if (this.restTicks-- > 0) return false;
    this.misses++;
    this.restTicks = this.hasFailed ? slowTicks : 0;
    return true;
  }

  answer(): void {
    this.misses = 0;
    this.isAnswered = true;
    this.restTicks = slowTicks;
  }
}

export interface NetworkEvidence {
  network: HaNetwork;
  hearsPartner: boolean;
  /** The other gateway is not heard here, and no witness answers either. So it is this one that has lost the network. */
  isSilent: boolean;
}

/**
 * `distrustsWans` is for a standby that has just found, while it was active, that no WAN works. It takes a WAN for lost if it cannot probe it and does
 * not hear the active one there. Otherwise the two would take turns in finding that no WAN works.
 */
function isLost({ network, hearsPartner, isSilent }: NetworkEvidence, distrustsWans: boolean): boolean {
  const { carrier, verdict } = network;
  if (!carrier) return true;
  if (!verdict) return isSilent;
  return verdict.isOwn || hearsPartner || network.isMetered ? !verdict.isOnline : isSilent || distrustsWans;
}

function isGone(evidence: NetworkEvidence): boolean {
  return evidence.isSilent || isLost(evidence, false);
}

/** Whether anything would show that the network has gone, beside its carrier. */
function canTell({ network: { verdict, witnesses, isMetered }, hearsPartner }: NetworkEvidence): boolean {
  return hearsPartner || verdict?.isOwn === true || (witnesses.length > 0 && !isMetered);
}

export interface Fitness extends Pick<Candidacy, "faults" | "hasLostLan" | "servesNobody" | "hasNoLan" | "isCutOff"> {
  /** The LANs and attachments that it has lost, and the WANs if it has lost all. */
  lost: DeviceName[];
  hasNoWan: boolean;
  /** It hears the other gateway on a WAN that works. */
  sharesWorkingWan: boolean;
}

export function judgeFitness(evidence: readonly NetworkEvidence[], distrustsWans: boolean): Fitness {
  const lans = evidence.filter(({ network }) => network.role === "lan");
  const wans = evidence.filter(({ network }) => network.role === "wan");
  const lostLans = lans.filter((one) => isLost(one, distrustsWans));
  const hasNoWan = wans.length > 0 && wans.every((one) => isLost(one, distrustsWans));
  const all = [...lans, ...wans];
  return {
    lost: [...lostLans, ...(hasNoWan ? wans : [])].map(({ network }) => network.name),
    // With no WAN, it serves none of its LANs.
    faults: lostLans.length + (hasNoWan ? Math.max(1, lans.length) : 0),
    hasLostLan: lostLans.length > 0,
    hasNoWan,
    sharesWorkingWan: wans.some((one) => one.hearsPartner && !isLost(one, false)),
    servesNobody: hasNoWan || (lans.length > 0 && lostLans.length === lans.length),
    hasNoLan: lans.length > 0 && lans.every(({ network }) => !network.carrier),
    isCutOff: all.some(isGone) && all.every((one) => isGone(one) || !canTell(one)),
  };
}
