import manifest from "../../package.json" with { type: "json" };
import { Capture } from "../../deploy/lab/capture.ts";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { connect, pings } from "../../deploy/lab/traffic.ts";
import { setOptions, writeOptions } from "../support/chain.ts";
import { afterPass, codes, hasProblem, twoSites } from "../support/lab.ts";
import test from "../support/serial.ts";

const knowsPeer = ({ gateways }) => gateways[0].peerVersion === manifest.version;

test("the peer channel tells what a peer shares, is quiet meanwhile, and fits a narrow path", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  await Promise.all([alpha, bravo].map((site) => site.until("it knows its peer's version", knowsPeer)));
  // A site announces its health after its version, and each announcement costs a call. Bravo has started last.
  for (const site of [bravo, alpha]) await afterPass(site);
  const calls = await Capture.start(bravo.pod, "any", "tcp dst port 5000 and tcp[tcpflags] == tcp-syn");
  await setOptions(bravo, { routes: { alpha: ["192.168.10.0/24"] } });
  const { problems } = await bravo.until("its route leads nowhere", hasProblem("peer-refuses"));
  t.regex(problems[0].message, /sends 192\.168\.10\.0\/24 to alpha, which drops that traffic/);
  await afterPass(alpha);
  t.true(await pings(bravo.app.host, alpha.app.address));
  t.is(calls.packets.length, 0, "neither site has anything new to tell");

  // The answer is over 1,000 bytes, and the WANs now drop such packets in silence.
  await Promise.all(bravo.uplinks.map((uplink) => uplink.narrow(800)));
  const behind = Array.from({ length: 63 }, (_, index) => ({
    subnet: `172.20.${100 + index}.0/24`,
    interface: "net3",
  }));
  await setOptions(alpha, { share: [{ subnet: "192.168.10.0/24" }, ...behind] });
  await bravo.until("the route is shared", (status) => !codes(status).includes("peer-refuses"));
  t.true((await calls.stop()).length > 0);
  t.deepEqual(
    (await bravo.status()).slices[0].routes,
    [{ peer: "alpha", subnet: "192.168.10.0/24" }],
    "it made no route",
  );

  await alpha.daemon.stop();
  writeOptions(alpha, {});
  await alpha.start();
  await untilPaired(alpha, bravo);
  await bravo.until("it has read the restarted peer", hasProblem("peer-refuses"));

  const [, own] = /(169\.254\.[\d.]+):5000/.exec(await alpha.pod.run("ss", "-Hltn"));
  t.falsy(await connect(alpha.pod, own, 5000), "a program on the host is no peer");
});
