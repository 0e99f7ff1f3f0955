import { newLab } from "../support/lab.ts";
import test from "../support/serial.ts";
import { Chaos } from "../soak/chaos.ts";
import { kinds } from "../soak/rounds.ts";
import { buildWorld } from "../soak/world.ts";

test("a seeded mix of every fault and edit leaks nothing, is told truly and leaves no trace", async (t) => {
  const chaos = new Chaos(await buildWorld(newLab(t)), "1");
  await chaos.settle();
  while (chaos.steps < kinds.length) await chaos.playRound();
  await t.notThrowsAsync(chaos.finish());
});
