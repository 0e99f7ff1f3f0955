import { MessageType } from "netlink/dist/rt/structs.js";
import { CommitTally } from "../nftables/commits.ts";
import { hasProtocol, isMainDefault } from "./routes.ts";
import { NetlinkSocket, protocols } from "./socket.ts";

const groups = { link: 1, tc: 4, address4: 5, route4: 7, rule4: 8, address6: 9, route6: 11, rule6: 19 } as const;
const NFNLGRP_NFTABLES = 7;
/** Ends the events of each transaction. */
const NFT_MSG_NEWGEN = 0xa0f;
const deviceEvents: number[] = [MessageType.NEWLINK, MessageType.DELLINK, MessageType.NEWADDR, MessageType.DELADDR];
const routeEvents: number[] = [MessageType.NEWROUTE, MessageType.DELROUTE];

export interface KernelListener {
  /** The socket whose own writes are no news. */
  writer: NetlinkSocket;
  routeProtocol(): number;
  /** A device or an address changed, or events were lost. */
  onDevices(): void;
  /** Some nftables transaction, perhaps ours, has just taken effect. */
  onCommit(): void;
  /** Something else changed that a pass reads. */
  onOther(): void;
}

/** Start this before the first dump, or a change between the two is missed. Returns the way to stop. */
export function watchKernel(listener: KernelListener): () => void {
  const routing = new NetlinkSocket(protocols.route);
  routing.subscribe(
    Object.values(groups),
    ({ type, port, data }) => {
      if (port === listener.writer.port) return;
      if (deviceEvents.includes(type)) listener.onDevices();
      else if (!routeEvents.includes(type) || isMainDefault(data) || hasProtocol(data, listener.routeProtocol())) {
        listener.onOther();
      }
    },
    () => listener.onDevices(),
  );
  const netfilter = new NetlinkSocket(protocols.netfilter);
  const commits = new CommitTally(() => listener.onOther());
  netfilter.subscribe(
    [NFNLGRP_NFTABLES],
    ({ type }) => {
      if (type !== NFT_MSG_NEWGEN) return;
      listener.onCommit();
      commits.see();
    },
    () => listener.onOther(),
  );
  return () => {
    commits.stop();
    routing.close();
    netfilter.close();
  };
}
