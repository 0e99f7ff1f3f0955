import test from "../support/serial.ts";
import { attackers, fuzzControlChannel } from "./control-fuzzer/run.ts";

test("a short run of the control channel's fuzzer finds nothing", async (t) => {
  const keys = Object.fromEntries(attackers.map((attacker) => [attacker, 0]));
  // Seed 7 makes node:tls throw. See TlsStream.receiveRecords.
  for (let seed = 0; seed < 16; seed++) {
    const run = await fuzzControlChannel(seed);
    keys[run.attacker] += run.keys;
  }
  t.log(keys);
  const gotKeys = attackers.filter((attacker) => keys[attacker] > 0);
  t.deepEqual(gotKeys, ["network", "tls-auth key", "certificate"], "the attacks reach established sessions");
});
