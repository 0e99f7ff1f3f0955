import { until } from "../../deploy/lab/until.ts";
import { countsOf, renewsUnderReplays } from "../support/replays.ts";
import test from "../support/serial.ts";

test("replays from any address keep no client from connecting or renewing its keys, and soon get no answer", async (t) => {
  const { own, stock, startPeer, between } = await renewsUnderReplays(t, "Server");
  // The recordings now have a session whose cookie is still valid.
  await stock.stop("SIGKILL");
  await startPeer();
  await until("a whole round of replays with no answer", async () => {
    const before = countsOf(between);
    await until("a round", () => countsOf(between).rounds > before.rounds + 1);
    return countsOf(between).answers === before.answers;
  });
  t.true(countsOf(between).answers > 0, "the replayer can see an answer");
  await own.untilGatewaysUp();
});
