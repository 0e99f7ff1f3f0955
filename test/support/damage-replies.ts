// Runs in a site's namespace. Each reader gets the kernel's real replies, with one datagram of them damaged.
import fc from "fast-check";
import { KernelError } from "../../native/errors/failure.ts";
import { readPacketCounts } from "../../native/netlink/counters.ts";
import { deviceIndex, listDevices } from "../../native/netlink/devices.ts";
import { readNetwork } from "../../native/netlink/network.ts";
import { lookUpRoute } from "../../native/netlink/route-lookup.ts";
import { listDefaultRoutes, listOwnRoutes } from "../../native/netlink/routes.ts";
import { listOwnRules } from "../../native/netlink/rules.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { listAllRoutes, listAllRules } from "../../native/netlink/survey.ts";
import { listQdiscs } from "../../native/netlink/traffic-control.ts";
import { listTable } from "../../native/nftables/listing.ts";
import { decodeQueueing } from "../../tc/codec.ts";
import { readClassStats } from "../../tc/stats.ts";
import { applyEdits, edits, promptly, runs } from "./mutations.ts";

const network = readNetwork(new NetlinkSocket(protocols.route));
const readers = {
  devices: listDevices,
  "a device's index": (socket) => deviceIndex(socket, "net1"),
  counters: readPacketCounts,
  "own routes": (socket) => listOwnRoutes(socket, 83, network.devices),
  "default routes": (socket) => listDefaultRoutes(socket, network.devices),
  "all routes": (socket) => listAllRoutes(socket, 4),
  "a route": (socket) => lookUpRoute(socket, network, { destination: "192.0.2.1", mark: 0 }),
  "own rules": (socket) => listOwnRules(socket, 83),
  "all rules": (socket) => listAllRules(socket, 4),
  qdiscs: (socket) => [...listQdiscs(socket).values()].flat().map(decodeQueueing),
  classes: (socket) => readClassStats(socket, network.devices.get("net1").index),
  // Asking for another table empties the cache.
  nftables: () => [listTable("slicegate"), listTable("absent")],
};

let damage;
for (const name of ["read", "scan"]) {
  const method = NetlinkSocket.prototype[name];
  NetlinkSocket.prototype[name] = function (...given) {
    const real = this.socket;
    const receive = (buffer) => {
      const length = real.receive(buffer);
      return length < 0 ? length : damage(buffer.subarray(0, length)).copy(buffer);
    };
    return method.apply({ buffer: this.buffer, socket: { receive, send: real.send.bind(real) } }, given);
  };
}

/** Gives how many datagrams came. */
function readDamaged(reader, place, list) {
  let count = 0;
  damage = (bytes) => (count++ === place ? applyEdits(bytes, list) : bytes);
  const socket = new NetlinkSocket(protocols.route);
  try {
    promptly(() => reader(socket));
  } finally {
    socket.close();
  }
  return count;
}

// Damage that moves the bytes after it seldom gets past the framing, so half of it overwrites them instead.
const inPlace = edits.map((list) => list.map((edit) => ({ ...edit, overwrites: true })));
const refusals = {};
for (const [name, reader] of Object.entries(readers)) {
  refusals[name] = 0;
  const datagram = fc.nat(readDamaged(reader) - 1);
  const isReadOrRefused = (place, list) => {
    try {
      readDamaged(reader, place, list);
    } catch (error) {
      if (!(error instanceof KernelError)) throw new Error(`${name}: ${error.stack}`, { cause: error });
      refusals[name]++;
    }
  };
  fc.assert(fc.property(datagram, fc.oneof(edits, inPlace), isReadOrRefused), runs(500));
}
console.log(JSON.stringify(refusals));
process.exit(0);
