// Runs in a namespace. Lists the daemon's rules many times, and prints in how many lists one came twice.
import { listOwnRules, writeRule } from "../../native/netlink/rules.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";

const socket = new NetlinkSocket(protocols.route);
// ip refuses to add a rule that exists.
if (process.argv[2] === "double") writeRule(socket, "add", 83, { family: 4, priority: 21000, action: 300 });
const lists = Array.from({ length: process.argv[2] ? 1 : 200 }, () =>
  listOwnRules(socket, 83).map(({ priority }) => priority),
);
console.log(lists.filter((list) => new Set(list).size < list.length).length);
