// The election's thread. Heartbeats must not wait for a pass, so they are not on the main thread.
import { parentPort, workerData } from "node:worker_threads";
import { announce } from "../../../native/sockets/announce.ts";
import type { HaRole } from "../election.ts";
import { Member, type MemberPorts } from "../member.ts";
import type { MemberCommand, MemberInput, MemberReport } from "../model.ts";
import { tickMs } from "../ticks.ts";
import { AddressThread } from "./address-thread.ts";
import { raisePriority } from "./priority.ts";
import { HeartbeatSockets } from "./sockets.ts";

export interface WorkerStart {
  instance: number;
  role: HaRole;
  input: MemberInput;
}

const start = workerData as WorkerStart;
let { input } = start;
let reported = "";
const addresses = new AddressThread();
const sockets = new HeartbeatSockets((link, from, bytes) => member.hear(link, from, bytes));

const ports: MemberPorts = {
  nowMs: () => performance.now(),
  send: (destination, bytes) => sockets.send(destination, bytes),
  askNeighbour: (network, address, onAnswer) => sockets.askNeighbour(network, address, onAnswer),
  lease: (network, prefix, seconds) => addresses.lease(network, prefix, seconds),
  remove: (network, prefix) => addresses.remove(network, prefix),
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
const ticks = setInterval(() => {
  addresses.tick();
  member.tick();
}, tickMs);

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
      addresses.stop();
      parentPort?.close();
      // The last datagrams are sent in the next turn.
      setImmediate(() => sockets.close());
  }
}

raisePriority();
parentPort?.on("message", obey);
obey({ type: "input", input });
