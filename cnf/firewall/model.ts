import type { Address } from "../../native/net/address.ts";
import type { Mark } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Origin } from "../../native/parsing/origin.ts";
import type { Match } from "../match/match.ts";

export type FilterVerdict = "accept" | "drop" | "reject";

export interface FilterRule {
  match: Match;
  verdict: FilterVerdict;
  /** For `explain`: the object that asked for it, or our own reason. */
  reason: string;
  /** Of a user's rule, forwarding or NAT. */
  origin?: Origin;
}

export interface NatRule {
  match: Match;
  /** `dnat` with no address redirects to this host. `none` leaves the packet as it is. */
  type: "dnat" | "snat" | "masquerade" | "none";
  address?: Address;
  ports?: [first: number, last: number];
  /** The translated packet follows the main table into the cluster network, whatever WAN a policy chose for it. */
  intoCluster?: boolean;
  reason: string;
  origin?: Origin;
}

export interface MarkRule {
  match: Match;
  /** The bits under the mask are cleared, and then the value is or-ed or xor-ed in. */
  mark: Mark;
  xor: boolean;
}

/** In each list, the first rule that matches decides. What none matches is accepted, or left untranslated. */
export interface Firewall {
  untracked: Match[];
  marks: MarkRule[];
  destinationNat: NatRule[];
  input: FilterRule[];
  forward: FilterRule[];
  output: FilterRule[];
  /** For a slice's traffic, which passes neither `input` nor `forward`. An acceptance only ends the list. */
  sliceInput: FilterRule[];
  sliceForward: FilterRule[];
  /** After `forward` and NAT, for what is not translated. An acceptance only ends the list. */
  others: FilterRule[];
  clamped: Match[];
  sourceNat: NatRule[];
}

/** What users' resources ask for. `input` and `forward` hold their rules, and the zones' policies come apart. */
export interface UserFirewall extends Omit<Firewall, "sliceInput" | "sliceForward" | "others"> {
  inputPolicies: FilterRule[];
  forwardPolicies: FilterRule[];
  /** Zones whose own masquerading replaces ours for the LANs. */
  ownMasquerade: NatRule[];
  allowInvalid: DeviceName[];
}

export function emptyUserFirewall(): UserFirewall {
  return {
    untracked: [],
    marks: [],
    destinationNat: [],
    input: [],
    forward: [],
    output: [],
    clamped: [],
    sourceNat: [],
    inputPolicies: [],
    forwardPolicies: [],
    ownMasquerade: [],
    allowInvalid: [],
  };
}
