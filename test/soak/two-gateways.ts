// The chaos run for sites with two gateways. Both ends have two, and the two slices have the same addresses.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { Twins } from "../../deploy/lab/twins.ts";
import { tcpFlow } from "../support/flows.ts";
import { deaths, holders, untilRole } from "../support/twins.ts";
import { Dice } from "./dice.ts";
import { lasting, leaks } from "./invariants.ts";
import { startTraffic, steadyNowMs } from "./traffic.ts";
import { attachApp, pairSlice } from "./world.ts";

const slices = [
  { name: "red", net: "10.1", port: 31_000, device: "net0", protocol: "udp" },
  { name: "blue", net: "10.1", port: 31_010, device: "app1", protocol: "tcp" },
];
const deadlineMs = 60_000;

/** Each befalls a site's active gateway, and returns a function that undoes it. */
export const takeoverKinds = {
  ...deaths,
  async SIGTERM(_, gateway) {
    await gateway.daemon.stop();
    return () => gateway.start();
  },
  async handover(_, gateway) {
    await gateway.cli("handover").succeeds();
    return () => undefined;
  },
  async "a partition"(twins) {
    await twins.partition();
    return () => twins.restore();
  },
  async "the death of both"(twins, gateway) {
    const standby = twins.otherThan(gateway);
    await Promise.all(twins.gateways.map(({ daemon }) => daemon.stop("SIGKILL")));
    await standby.start();
    return () => gateway.start();
  },
};

export class TwoGatewayChaos {
  readonly story = [];
  steps = 0;
  private deck = [];

  private constructor(
    private readonly world,
    private readonly dice: Dice,
    private readonly onLine?: (line: string) => void,
  ) {}

  static async start(lab, seed, onLine?) {
    const internet = await buildInternet(lab);
    const sites = await Promise.all(["alpha", "bravo"].map((name, index) => Site.build(internet, name, index)));
    const placed = slices.map((slice) => ({ ...slice, sites }));
    const [apps] = await Promise.all([
      Promise.all(placed.flatMap((slice) => sites.map((site) => attachApp(site, slice)))),
      ...placed.map((slice) => pairSlice(lab, slice, join(lab.folder, "resources"))),
    ]);
    const pairs = await Promise.all(sites.map((site, index) => Twins.build(site, { ownAddresses: index === 1 })));
    await Promise.all(pairs.map((twins) => twins.start()));
    const traffic = await startTraffic({ internet, sites, apps, topology: { redAddresses: [], roles: [] } });
    const chaos = new TwoGatewayChaos({ sites, pairs, traffic, connections: [] }, new Dice(seed), onLine);
    await chaos.settle();
    chaos.world.connections = await Promise.all([
      ...sites.map(({ lan }) => tcpFlow(lan.host, { host: internet, address: beacon.ipv4 })),
      tcpFlow(apps[0].host, apps[1]),
    ]);
    return chaos;
  }

  /** One fault at one site or at each, a check, the end of the faults, and another check. */
  async playRound() {
    const { dice, world } = this;
    const undoings = [];
    try {
      for (const twins of dice.shuffled(world.pairs).slice(dice.below(2))) {
        if (this.deck.length === 0) this.deck = dice.shuffled(Object.keys(takeoverKinds));
        const [kind, active] = [this.deck.pop(), await twins.untilSettled()];
        this.tell(`${active.pod.name}: ${kind}`);
        undoings.push(await takeoverKinds[kind](twins, active));
        await untilRole(twins.otherThan(active), "active");
        this.steps++;
        await sleep(dice.pick([0, 100, 400, 1500]));
      }
      await this.require(() => this.stoppedFlows());
      this.tell("traffic passes");
      for (const undo of dice.shuffled(undoings)) await undo();
      await this.settle();
    } catch (error) {
      const gateways = world.pairs.flatMap((twins) => twins.gateways);
      const logs = gateways.map(({ pod, daemon }) => `${pod.name}'s log ends:\n${daemon.output.slice(-6000)}`);
      throw new Error([...logs, ...this.story, error.message].join("\n"), { cause: error });
    }
  }

  /** Throws if a connection that was open throughout has ended or lost a byte. */
  async finish() {
    const ends = await Promise.all(this.world.connections.map((connection) => connection.stop()));
    if (!ends.every(({ whole }) => whole)) throw new Error([...this.story, JSON.stringify(ends)].join("\n"));
  }

  private async settle() {
    const { pairs } = this.world;
    const actives = await Promise.all(pairs.map((twins) => twins.untilSettled()));
    await untilPaired(...actives);
    await this.require(async () => {
      const held = await Promise.all(pairs.map(holders));
      const wanted = pairs.map((twins, index) => [twins.gateways.indexOf(actives[index])]);
      const isRight = JSON.stringify(held) === JSON.stringify(wanted);
      return [...(isRight ? [] : [`the addresses are at ${JSON.stringify(held)}`]), ...(await this.stoppedFlows())];
    });
    this.tell("each site has one active gateway and a ready standby");
  }

  private async stoppedFlows() {
    const sinceMs = steadyNowMs();
    await sleep(250);
    const flows = [
      ...this.world.sites.map(({ name }) => [`lan-${name}`, "internet"]),
      ...slices.map(({ name }) => [`${name}-alpha`, `${name}-bravo`]),
    ];
    return flows.flatMap(([from, to]) =>
      this.world.traffic.flows(from, to, sinceMs) ? [] : `${from} does not reach ${to}`,
    );
  }

  private async require(check) {
    const found = [...(await lasting(check, deadlineMs)), ...(await leaks(this.world))];
    if (found.length > 0) throw new Error(found.join("\n"));
  }

  private tell(text) {
    this.story.push(`${new Date().toISOString().slice(11, 23)}  ${text}`);
    this.onLine?.(this.story.at(-1));
  }
}
