// Brings this namespace's queues to one IFB that holds the named devices' egress to 2 Mbit/s, or with none to nothing.
// Prints what it changed. With --bypass it only takes away the redirects to a broken IFB.
import { runWrites } from "../../native/converge/comparison.ts";
import { ifbName } from "../../native/net/device-name.ts";
import { readNetwork } from "../../native/netlink/network.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { planTunnelTree } from "../../tc/plan.ts";
import { Shaper } from "../../tc/shaper.ts";

const devices = process.argv.slice(2).filter((word) => word !== "--bypass");
const socket = new NetlinkSocket(protocols.route);
const tree = planTunnelTree({ device: ifbName("up", 1), mtu: 1500, overheadBytes: 70, ceilingKbps: 2000 });
const trees = devices.length > 0 ? [{ ...tree, feed: { hook: "egress", devices } }] : [];
const shaper = new Shaper(socket);
const network = readNetwork(socket);
const { puts, removals } = shaper.compare(network, trees);
const writes = process.argv.includes("--bypass") ? shaper.bypassBrokenIfbs(network) : [...puts, ...removals];
const failures = await runWrites(writes);
const changed = writes.flatMap(({ entries }) => entries).map(({ desired, actual }) => desired ?? actual);
// A kernel without fq_codel is asked for it once by each process.
console.log(JSON.stringify({ failures, changed: changed.filter((text) => !text.includes("fq_codel")) }));
