// Runs in a site's namespace. Adds to the table `inet other` a set with the user data that nft 1.1.2 and later write.
import { putString, putU32, putU32be } from "netlink/dist/structs.js";
import { attributes, NetlinkSocket, protocols, writeFlags } from "../../native/netlink/socket.ts";

const tagged = (tag, ...values) => Buffer.concat([Buffer.from([tag, Buffer.concat(values).length]), ...values]);
/** The key's expression is a plain value, which older versions have no reader for. */
const userData = tagged(3, tagged(0, putU32(4)), tagged(1));
const [table, name, keyType, keyBytes, id, user] = [1, 2, 4, 5, 10, 13];
new NetlinkSocket(protocols.netfilter).request({
  operation: "add a set",
  type: 0xa09,
  flags: writeFlags.create,
  batch: { begin: 0x10, end: 0x11, data: Buffer.from([0, 0, 0, 10]) },
  body: [
    Buffer.from([1, 0, 0, 0]),
    attributes(
      [table, putString("other")],
      [name, putString("newer")],
      [keyType, putU32be(7)],
      [keyBytes, putU32be(4)],
      [id, putU32be(1)],
      [user, userData],
    ),
  ],
});
