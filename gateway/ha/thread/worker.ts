// The election's thread. Heartbeats and the shared addresses must not wait for a pass, so they are not on the main thread.
import { setPriority } from "node:os";
import { parentPort, workerData } from "node:worker_threads";
import { KernelError, unlessRefused } from "../../../native/errors/failure.ts";
import { leaseAddress, writeAddress } from "../../../native/netlink/devices.ts";
import { NetlinkSocket, protocols } from "../../../native/netlink/socket.ts";
import { announce } from "../../../native/sockets/announce.ts";
import type { HaRole } from "../election.ts";
import { Member, type MemberPorts } from "../member.ts";
import type { MemberCommand, MemberInput, MemberReport } from "../model.ts";
import { tickMs } from "../ticks.ts";
import { HeartbeatSockets } from "./sockets.ts";

export interface WorkerStart {
  instance: number;
  role: HaRole;
  input: MemberInput;
}

const niceness = -15;

const start = workerData as WorkerStart;
let { input } = start;
let reported = "";
const netlink = new NetlinkSocket(protocols.route);
const sockets = new HeartbeatSockets((link, from, bytes) => member.hear(link, from, bytes));

const ports: MemberPorts = {
  nowMs: () => performance.now(),
  send: (destination, bytes) => sockets.send(destination, bytes),
  askNeighbour: (network, address, onAnswer) => sockets.askNeighbour(network, address, onAnswer),
  lease({ name }, prefix, seconds) {
    try {
      leaseAddress(netlink, name, prefix, seconds);
      return undefined;
    } catch (error) {
      if (error instanceof KernelError) return error.message;
      throw error;
    }
  },
  remove: ({ name }, prefix) => unlessRefused(() => writeAddress(netlink, "delete", name, { prefix })),
  announce,
  onReviewed() {
    const own = member.report;
    const report: MemberReport = { ...own, failures: [...own.failures, ...sockets.failures] };
    const text = JSON.stringify(report);
    if (text !== reported) parentPort?.postMessage(report);
    reported = text;
  },
};
const member = new Member(start.instance, start.role, input, ports);
const ticks = setInterval(() => member.tick(), tickMs);

function obey(command: MemberCommand): void {
  switch (command.type) {
    case "input":
      ({ input } = command);
      sockets.follow(input);
      return member.follow(input);
    case "alive":
      sockets.follow(input);
      return member.onAlive();
    case "announce":
      return member.announce();
    case "defer":
      return member.defer(command.forMs);
    case "stop":
      clearInterval(ticks);
      member.stop(command.how);
      parentPort?.close();
      // The last datagrams are sent in the next turn.
      setImmediate(() => sockets.close());
  }
}

try {
  // On Linux this sets only the calling thread's.
  setPriority(niceness);
} catch {
  // Without CAP_SYS_NICE it keeps the daemon's.
}
parentPort?.on("message", obey);
obey({ type: "input", input });
