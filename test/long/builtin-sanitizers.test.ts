// The data channel, built again with the sanitizers.
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { facingStock } from "../support/builtin.ts";
import { compile, fuzz, withChannel } from "../support/channel-programs.ts";
import { tcpFlow } from "../support/flows.ts";
import { newLab, tunnelsOf } from "../support/lab.ts";
import test from "../support/serial.ts";

test("under ASan and UBSan, with keys that wear out in 3,000 packets, it replaces them in time", async (t) => {
  const lab = newLab(t);
  const sources = join(lab.folder, "channel");
  cpSync("native/channel", sources, { recursive: true });
  const header = join(sources, "data_key.h");
  writeFileSync(header, readFileSync(header, "utf8").replace("0xff00'0000", "3000"));
  const files = readdirSync(sources).flatMap((name) => (name.endsWith(".cc") ? join(sources, name) : []));
  const wrapper = withChannel(await compile(join(lab.folder, "sanitized"), files));
  const { own, apps, startPeer } = await facingStock(t, "Client", { wrapper });
  const stock = await startPeer("verb 3\n");
  await own.untilGatewaysUp();
  const processes = tunnelsOf(own.daemon);
  const flow = await tcpFlow(apps.client.host, apps.server);
  await until("two more handshakes", () => stock.output.match(/Control Channel: TLS/g).length > 2, 90_000);
  t.true((await flow.stop()).whole);
  t.is(stock.output.match(/Peer Connection Initiated/g).length, 1);
  t.deepEqual(tunnelsOf(own.daemon), processes);
});

test("a short run of the fuzzer finds nothing", async (t) => {
  t.regex(await fuzz(newLab(t).folder, ["-seed=1", "-runs=100000"]), /Done 100000 runs/);
});
