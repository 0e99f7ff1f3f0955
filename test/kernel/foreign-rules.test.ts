// Other programs' routing rules that come before the daemon's.
import { beacon } from "../../deploy/lab/internet.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { daemonFlags, doctor, outcomes } from "../support/doctor.ts";
import { tcpFlow } from "../support/flows.ts";
import { afterPass, codes, stoppedSites } from "../support/lab.ts";
import { callAll, connectionsOn, openFlow, serveMirror } from "../support/multi-wan.ts";
import test from "../support/serial.ts";
import { watchForClearText } from "../support/wire.ts";

const pathsUp = ({ gateways }) => gateways.flatMap(({ paths }) => paths).filter(({ state }) => state === "up").length;

test("marks give way to rules from before and after the start, and a rule that none avoids is named", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  // The first path's mark, at the server and at the client.
  for (const { pod } of [alpha, bravo]) await pod.ip("rule add priority 5250 fwmark 0x2010000/0x7ff0000 unreachable");
  await Promise.all([startSites(alpha, bravo), serveMirror(internet, 80)]);
  await bravo.until("both paths are up", (status) => pathsUp(status) === 2);
  const watch = await watchForClearText(bravo);
  const inSlice = await tcpFlow(bravo.app.host, alpha.app);
  const outside = [await openFlow(bravo.lan.host, 80), await openFlow(bravo.app.host, 80)];
  const connections = await connectionsOn(bravo, "net1");
  t.is(connections.length, 2);

  // Cilium's shape for the first WAN, and Tailscale's for the slice. Their table leads nowhere.
  await bravo.pod.ip(
    "route add blackhole default table 2004",
    "rule add priority 9 fwmark 0x100/0xf00 lookup 2004",
    "rule add priority 5210 fwmark 0x10000/0xff0000 lookup 2004",
  );
  const hasMoved = async () => !/fwmark (0x100\/0x3f00|0x10000\/0x7ff0000)/.test(await bravo.pod.run("ip", "rule"));
  // Sooner than the pass that runs each 30 s.
  await until("the marks to move", hasMoved, 15_000);
  // The policies get the new marks after the old rules have gone.
  await afterPass(bravo);
  for (const flow of [inSlice, ...outside]) await flow.flows();
  t.deepEqual(await connectionsOn(bravo, "net1"), connections);
  t.deepEqual(await callAll(bravo.lan.host, [{}]), [bravo.wan("net1").address]);
  const question = ["--source", bravo.lan.address, "--destination", beacon.ipv4];
  t.regex(await bravo.cli("explain", ...question).succeeds(), /by net1/);
  await bravo.until("all is well", (status) => pathsUp(status) === 2 && codes(status).length === 0);
  t.like(await inSlice.stop(), { whole: true });
  t.deepEqual(await watch.finish(), []);

  // None of these takes our packets: an empty table, a default route that is suppressed, one source, a later rule.
  await bravo.pod.ip(
    "rule add priority 50 not fwmark 0xca6c lookup 51820",
    "rule add priority 51 lookup main suppress_prefixlength 0",
    "rule add priority 52 from 192.0.2.200 ipproto tcp dport 22 uidrange 5-6 prohibit",
    "rule add priority 30000 not fwmark 0/0x3f00 prohibit",
  );
  const quiet = await doctor(t, bravo, daemonFlags(bravo));
  t.deepEqual(outcomes([...quiet.of("rules"), ...quiet.faults]), ["ok rules"]);
  t.regex(quiet.of("rules")[0].message, /0x100 is now 0x3c00/);

  // Tailscale with an accepted route that covers the slice.
  await bravo.pod.ip("route add 10.0.0.0/8 dev net2 table 52", "rule add priority 5270 lookup 52");
  const diverted = (await doctor(t, bravo, daemonFlags(bravo))).of("rules");
  t.deepEqual(outcomes(diverted), ["error rules Rule/ipv4/5270"]);
  t.regex(diverted[0].message, /"5270: lookup 52" .* a route for 10\.1\.0\.0\/20 of slice red/);
  await bravo.pod.ip("rule delete priority 5270");

  await bravo.pod.ip("route add blackhole 0.0.0.0/1 table 51820");
  const named = /"50: not fwmark 0xca6c\/0xffffffff lookup 51820" .* WANs, slices and tunnels/;
  const found = (await doctor(t, bravo)).of("rules");
  t.deepEqual(outcomes(found), ["error rules Rule/ipv4/50"]);
  t.regex(found[0].message, named);
  await afterPass(bravo);
  t.true(codes(await bravo.status()).includes("rule-foreign"));
  await bravo.pod.ip("rule delete priority 50");
  await bravo.until("the problem has gone", (status) => !codes(status).includes("rule-foreign"));
});
