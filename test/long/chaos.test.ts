import { newLab } from "../support/lab.ts";
import test from "../support/serial.ts";
import { Chaos } from "../soak/chaos.ts";
import { kinds } from "../soak/rounds.ts";
import { takeoverKinds, TwoGatewayChaos } from "../soak/two-gateways.ts";
import { buildWorld } from "../soak/world.ts";

test("a seeded mix of every fault and edit leaks nothing, is told truly and leaves no trace", async (t) => {
  const chaos = new Chaos(await buildWorld(newLab(t)), "1");
  await chaos.settle();
  while (chaos.steps < kinds.length) await chaos.playRound();
  await t.notThrowsAsync(chaos.finish());
});

test("with two gateways at both ends, a seeded mix of deaths and handovers leaks nothing and ends no connection", async (t) => {
  const chaos = await TwoGatewayChaos.start(newLab(t), "1");
  while (chaos.steps < Object.keys(takeoverKinds).length) await chaos.playRound();
  await t.notThrowsAsync(chaos.finish());
});
