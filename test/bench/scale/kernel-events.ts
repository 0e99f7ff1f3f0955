// A program that prints the time of each nftables transaction and each change of a queue in its namespace.
import { NetlinkSocket, protocols } from "../../../native/netlink/socket.ts";

const [NFNLGRP_NFTABLES, NFT_MSG_NEWGEN, RTNLGRP_TC] = [7, 0xa0f, 4];

const tell = () => console.log(Date.now());
new NetlinkSocket(protocols.netfilter).subscribe(
  [NFNLGRP_NFTABLES],
  ({ type }) => type === NFT_MSG_NEWGEN && tell(),
  tell,
);
new NetlinkSocket(protocols.route).subscribe([RTNLGRP_TC], tell, tell);
console.error("listening");
