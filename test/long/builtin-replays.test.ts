import { renewsUnderReplays } from "../support/replays.ts";
import test from "../support/serial.ts";

test("a client connects and renews its keys under a flood of its server's recorded packets", async (t) => {
  await renewsUnderReplays(t, "Client");
});
