import test from "ava";
import { PathManager } from "../../../gateway/paths/manager.ts";
import { nextBeatMs } from "../../../native/timers/beat.ts";
import { World } from "../world.ts";

/** How many probes a server sends on each gateway while all of its new tunnels are silent. The first has traffic. */
function probesInHurry(count) {
  const { server, scheduler } = new World({ paths: 1 });
  // At the clock's start, a path would count as just heard.
  scheduler.jump(1000);
  const { gateways, paths, ...options } = server.model;
  const numbers = Array.from({ length: count }, (_, index) => index);
  const sent = numbers.map(() => 0);
  const ringBy = (onRing) => {
    let dueMs = Infinity;
    const ring = () => scheduler.nowMs >= dueMs && ((dueMs = Infinity), onRing());
    return (atMs) => scheduler.at((dueMs = Math.min(dueMs, atMs)), ring);
  };
  const ports = {
    clock: { nowMs: () => scheduler.nowMs, wallMs: () => 0, nextBeatMs, alarm: (on) => ({ ringBy: ringBy(on) }) },
    probes: { open: ({ number }) => ({ send: () => (sent[number]++, () => undefined), drain: () => undefined }) },
    counters: {
      packets: () => new Map(sent.map((own, index) => [index, { received: 0, sent: index ? own : scheduler.nowMs }])),
      queues: () => ({ drops: 0, backlogBytes: 0 }),
    },
    tunnels: { report: () => ({ state: "connected" }), run: () => undefined },
    keyStore: server.keyStore,
    channel: { revision: () => 0, observe: () => undefined },
    partner: {},
    randomBelow: () => 0,
    isRetiring: () => false,
    canRedirect: () => true,
    canHash: () => true,
  };
  const site = {
    ...options,
    gateways: numbers.map((number) => ({ ...gateways[0], key: `${number}` })),
    paths: numbers.map((number) => ({
      ...paths[0],
      number,
      key: `${number}`,
      gatewayKey: `${number}`,
      device: number,
    })),
  };
  const manager = new PathManager(ports, () => undefined);
  manager.follow(site, new Map(numbers.map((index) => [index, { index }])), server.uplinks);
  manager.act();
  // At 300 ms each path is reported down, and a new report is sent at once.
  scheduler.run(275);
  return sent;
}

test("idle gateways share the probes of 32, and one with traffic keeps its full pace", (t) => {
  t.deepEqual(probesInHurry(33), Array(33).fill(6));
  t.deepEqual(probesInHurry(129), [6, ...Array(128).fill(2)]);
});
