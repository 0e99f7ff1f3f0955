import { until } from "../../deploy/lab/until.ts";
import { udpFlow } from "../support/flows.ts";
import { stoppedSites, tunnelsOf } from "../support/lab.ts";
import { addSettings, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";

test("a stalled daemon's OpenVPN servers carry on through many renegotiations", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  for (const site of [alpha, bravo]) addSettings(site, { keys: { renegotiateSeconds: 2 } });
  await Promise.all([alpha.start(), bravo.start(["--log-level", "debug"])]);
  await untilSettled([alpha, bravo]);
  const processes = tunnelsOf(alpha.daemon);
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  const handshakes = () => bravo.daemon.output.match(/Control Channel: TLS/g).length;
  const before = handshakes();
  alpha.daemon.signal("SIGSTOP");
  // The log lines of about 26 fill the pipes that the daemon no longer reads.
  await until("each path to renegotiate", () => handshakes() > before + 40, 120_000);
  await flow.flows();
  t.true((await flow.stop()).longestGapMs < 1000);
  alpha.daemon.signal("SIGCONT");
  await alpha.untilGatewaysUp();
  t.deepEqual(tunnelsOf(alpha.daemon), processes);
});
