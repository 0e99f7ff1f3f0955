// Transit through a relay.
import { Capture } from "../../../deploy/lab/capture.ts";
import { pings, untilPings } from "../../../deploy/lab/traffic.ts";
import { until } from "../../../deploy/lab/until.ts";
import { explain, gatewayTo, separate, setOptions, tryCalls } from "../../support/chain.ts";
import { tcpFlow } from "../../support/flows.ts";
import { editResources, hasProblem } from "../../support/lab.ts";
import {
  cloud,
  east,
  eastTill,
  internet,
  sendRaw,
  setAll,
  sites,
  west,
  westTill,
} from "../../support/running-chain.ts";
import test from "../../support/serial.ts";

test("the relay takes over at both ends while a direct gateway is down, and no spoke passes for another", async (t) => {
  // One shop names the relay in its settings, and the other has upstream's flag.
  editResources(west, "WorkerSliceGateway", ({ spec }) => {
    spec.routeEntireSliceSubnet = spec.remoteGatewayConfig.clusterName === "cloud";
  });
  await setAll({ east: { relay: "cloud" } });
  await east.until("its relay carries no transit", hasProblem("peer-refuses"));
  const allow = [{ from: "east", to: "west" }];
  await setOptions(cloud, { transit: true, allow });
  await east.until("all is well", ({ problems }) => problems.length === 0);
  const hops = async () => {
    const reply = await east.lan.host.run("ping", "-n", "-c", "1", "-w", "5", "-i", "0.2", westTill);
    return 64 - Number(/ttl=(\d+)/.exec(reply)[1]);
  };
  t.is(await hops(), 2, "the direct gateway is preferred");

  const flow = await tcpFlow(east.lan.host, { ...west.lan, port: 7300, dialled: [westTill, 7300] });
  const rejoin = await separate(internet, east, west);
  await Promise.all([
    east.until("it uses the relay", (status) => gatewayTo(status, west).via === "cloud"),
    west.until("it uses the relay", (status) => gatewayTo(status, east).via === "cloud"),
  ]);
  await flow.flows();
  t.is(await hops(), 3);
  t.like(await explain(east, east.lan.address, westTill), { outcome: "slice", gateway: "red-east-cloud" });
  t.deepEqual(
    await tryCalls(t, cloud, {
      allowed: [east.lan.host, westTill, 80, eastTill],
      refused: [west.lan.host, eastTill, 80, westTill],
    }),
    { allowed: eastTill, refused: undefined },
  );

  await cloud.wan("net1").dropSilently();
  await cloud.until("it is on net2", ({ gateways }) =>
    gateways.every(({ paths }) => paths.some(({ active, state, wan }) => active && state === "up" && wan === "net2")),
  );
  await flow.flows();
  await cloud.wan("net1").restore();

  // East's gateway writes into its tunnel directly, as one with no filter would.
  await setOptions(cloud, { transit: true, allowAll: true });
  const capture = await Capture.start(west.app.host, "eth0", "ip proto 253");
  const forge = `table ip forge { chain last { type filter hook postrouting priority 300; ip protocol 253 ip length 26 ip saddr set ${cloud.app.address}; }; }`;
  await east.pod.nft(forge);
  await sendRaw(east.app.host, west.app.address, "forged");
  await sendRaw(cloud.app.host, west.app.address, "from the relay's own site", east.app.address);
  await sendRaw(east.app.host, west.app.address, "the honest one");
  await until("the honest packet", () => capture.packets.length > 0);
  t.true(await pings(cloud.app.host, west.app.address), "by now the forged ones would have come too");
  t.deepEqual(
    (await capture.stop()).map(({ source }) => source),
    [east.app.address],
  );
  await east.pod.nft("delete table ip forge");

  await rejoin();
  await until("the direct gateway to return", async () => (await hops()) === 2);
  t.like(await flow.stop(), { whole: true });
});

test("relays that name each other form no loop, and a client can be the relay", async (t) => {
  await setAll({
    cloud: { transit: true, relay: "east" },
    east: { transit: true, relay: "west" },
    west: { transit: true, relay: "cloud" },
  });
  const nowhere = "10.1.200.1";
  const captures = await Promise.all(sites.map(({ pod }) => Capture.start(pod, "any", `dst ${nowhere}`)));
  await until("the packet to reach the relay", async () => {
    await sendRaw(cloud.app.host, nowhere, "round and round");
    return captures[1].packets.length > 0;
  });
  t.true(await pings(east.app.host, west.app.address));
  t.is((await captures[2].stop()).length, 0, "it went no further");
  await Promise.all(captures.slice(0, 2).map((capture) => capture.stop()));
  t.regex((await explain(east, cloud.app.address, nowhere)).steps.at(-1), /no packet passes two relays/);

  await setOptions(west, { relay: "east" });
  const rejoin = await separate(internet, cloud, west);
  await cloud.until("it uses the relay", (status) => gatewayTo(status, west).via === "east");
  await untilPings(cloud.app.host, west.app.address);
  await rejoin();
  editResources(west, "WorkerSliceGateway", ({ spec }) => delete spec.routeEntireSliceSubnet);
  await cloud.until("it is direct again", (status) => !gatewayTo(status, west).via);
});
