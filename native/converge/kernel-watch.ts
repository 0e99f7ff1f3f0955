import { MessageType } from "netlink/dist/rt/structs.js";
import { getU16, getU32 } from "netlink/dist/structs.js";
import type { Prefix } from "../net/address.ts";
import type { Claim } from "../net/claim.ts";
import { parseAddressMessage } from "../netlink/devices.ts";
import { isForeignMarkRule } from "../netlink/foreign-rules.ts";
import { routeEventFilter } from "../netlink/route-filter.ts";
import { hasProtocol, isMainDefault } from "../netlink/routes.ts";
import { isOwnRule } from "../netlink/rules.ts";
import { NetlinkSocket, protocols } from "../netlink/socket.ts";
import { CommitCounter } from "../nftables/commits.ts";
import { egressPurposeOf } from "../nftables/egress-tables.ts";
import { ifbOfTable } from "../nftables/ingress-tables.ts";

const groups = {
  link: 1,
  tc: 4,
  address4: 5,
  route4: 7,
  rule4: 8,
  address6: 9,
  route6: 11,
  rule6: 19,
  settings4: 24,
  settings6: 25,
} as const;
const NFNLGRP_NFTABLES = 7;
/** Ends the events of each transaction. */
const NFT_MSG_NEWGEN = 0xa0f;
const NFT_MSG_DELTABLE = 0xa02;
const RTM_NEWADDR: number = MessageType.NEWADDR;
const RTM_DELADDR: number = MessageType.DELADDR;
const RTM_NEWNETCONF = 80;
const RTM_DELNETCONF = 81;
const deviceEvents: number[] = [MessageType.NEWLINK, MessageType.DELLINK, MessageType.NEWADDR, MessageType.DELADDR];
const routeEvents: number[] = [MessageType.NEWROUTE, MessageType.DELROUTE];
const ruleEvents: number[] = [MessageType.NEWRULE, MessageType.DELRULE];

/** The kinds of our objects that the kernel's events tell apart. The names match `PlanEntry.kind`. */
export type ObjectKindName = "device" | "route" | "rule" | "chain" | "queue" | "sysctl";

export interface KernelListener {
  /** Events that this socket's writes cause are ignored. */
  writer: NetlinkSocket;
  /** This device or one of its addresses changed. Without an index a default route or a rule for our marks did, or events were lost. */
  onNetwork(deviceIndex?: number): void;
  /** An address of this device has gone. `onNetwork` follows. */
  onAddressGone(deviceIndex: number): void;
  /** Whether an event that adds this address only renews it, and so changes nothing. */
  isRenewal(deviceIndex: number, prefix: Prefix): boolean;
  /** Some nftables transaction, perhaps ours, has just taken effect. */
  onCommit(): void;
  /** Something of ours may have been touched. */
  onTouched(kind: ObjectKindName): void;
}

/** An nftables object's event names its table in its first attribute. */
function tableIn(data: Buffer): string | undefined {
  return data.length > 8 ? data.toString("latin1", 8, 4 + getU16(data.subarray(4, 6)) - 1) : undefined;
}

/** Start this before the first dump, or a change between the two is missed. */
export class KernelWatch {
  private readonly routing = new NetlinkSocket(protocols.route);
  private readonly netfilter = new NetlinkSocket(protocols.netfilter);
  private readonly commits = new CommitCounter(() => this.listener.onTouched("chain"));
  /** Reads the waiting events of devices, addresses and routing now. */
  readonly catchUp: () => void;
  /** Of the transaction whose events are coming. */
  private touchesOurTable = false;

  constructor(
    private claim: Claim,
    private readonly listener: KernelListener,
  ) {
    this.routing.filter(routeEventFilter(claim));
    this.catchUp = this.routing.subscribe(
      Object.values(groups),
      ({ type, port, data }) => port !== listener.writer.port && this.hearRouting(type, data),
      () => listener.onNetwork(),
    );
    this.netfilter.subscribe(
      [NFNLGRP_NFTABLES],
      ({ type, data }) => this.hearNetfilter(type, data),
      () => listener.onTouched("chain"),
    );
  }

  /** Call this before the first dump under another claim. */
  follow(claim: Claim): void {
    if (claim !== this.claim) this.routing.filter(routeEventFilter(claim));
    this.claim = claim;
  }

  stop(): void {
    this.commits.stop();
    this.routing.close();
    this.netfilter.close();
  }

  private hearRouting(type: number, data: Buffer): void {
    const { listener, claim } = this;
    const added = type === RTM_NEWADDR ? [parseAddressMessage(data)].flat() : [];
    if (added.some(({ index, address }) => listener.isRenewal(index, address.prefix))) return;
    if (type === RTM_DELADDR) listener.onAddressGone(getU32(data.subarray(4, 8)));
    if (deviceEvents.includes(type)) listener.onNetwork(getU32(data.subarray(4, 8)));
    else if (routeEvents.includes(type)) {
      if (isMainDefault(data) && !hasProtocol(data, claim.routeProtocol)) listener.onNetwork();
      else listener.onTouched("route");
    } else if (ruleEvents.includes(type)) {
      if (isOwnRule(data, claim.routeProtocol)) listener.onTouched("rule");
      else if (isForeignMarkRule(data, claim)) listener.onNetwork();
    } else if (type === RTM_NEWNETCONF) listener.onTouched("sysctl");
    else if (type !== RTM_DELNETCONF) listener.onTouched("queue");
  }

  private hearNetfilter(type: number, data: Buffer): void {
    if (type === NFT_MSG_NEWGEN) {
      this.listener.onCommit();
      this.commits.see(this.touchesOurTable);
      this.touchesOurTable = false;
    } else if (!this.touchesOurTable || type === NFT_MSG_DELTABLE) {
      const table = tableIn(data);
      // We delete our netdev tables ourselves, so only the count of transactions tells who did.
      if (ifbOfTable(table) ?? egressPurposeOf(table)) this.touchesOurTable = true;
      if (table !== this.claim.nftTable) return;
      this.touchesOurTable = true;
      // We never delete our table, so another program did. Report it without waiting for the count of transactions.
      if (type === NFT_MSG_DELTABLE) this.listener.onTouched("chain");
    }
  }
}
