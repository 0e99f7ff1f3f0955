// Shared LANs, mapped or as they are.
import { Capture } from "../../../deploy/lab/capture.ts";
import { untilPaired } from "../../../deploy/lab/topology.ts";
import { pings, transfersWhole, untilPings } from "../../../deploy/lab/traffic.ts";
import { until } from "../../../deploy/lab/until.ts";
import { explain, gatewayTo, setOptions, tryCalls } from "../../support/chain.ts";
import { udpFlow } from "../../support/flows.ts";
import { codes, engine, tunnelsOf } from "../../support/lab.ts";
import {
  cloud,
  cloudLan,
  east,
  eastTill,
  sendRaw,
  setAll,
  shares,
  sites,
  web,
  west,
  westTill,
} from "../../support/running-chain.ts";
import test from "../../support/serial.ts";

const processes = () => sites.map(({ daemon }) => tunnelsOf(daemon).sort());

test("two shops on one range are mapped one to one, both ways, for every protocol, and stay LANs", async (t) => {
  const before = processes();
  await setAll();
  t.deepEqual(
    await tryCalls(t, east, {
      toCloud: [east.lan.host, cloud.app.address, 80, east.lan.address],
      fromCloud: [cloud.app.host, eastTill, 80, cloud.app.address],
      toShop: [east.lan.host, westTill, 80, east.lan.address],
      internet: [east.lan.host, web.address, 80, east.lan.address],
      gateway: [cloud.app.host, "10.1.17.1", 80, cloud.app.address],
      ownAttachment: [east.lan.host, east.app.address, 80, east.lan.address],
    }),
    {
      toCloud: eastTill,
      fromCloud: cloud.app.address,
      toShop: eastTill,
      internet: east.wan("net1").address,
      gateway: undefined,
      ownAttachment: undefined,
    },
  );
  t.true(await pings(cloud.app.host, "10.1.17.1"));
  t.true(await pings(cloud.app.host, westTill, "-s", "4000"), "in fragments");
  t.true(await transfersWhole(east.lan.host, { host: west.lan.host, address: westTill }));

  const capture = await Capture.start(west.lan.host, "eth0", "ip proto 253");
  await sendRaw(east.lan.host, westTill, "no ports");
  await until("the packet", () => capture.packets.length > 0);
  t.like((await capture.stop())[0], { source: eastTill, destination: west.lan.address });
  // A socket hears of an ICMP error only if the packet that it quotes is translated too.
  const closed = east.lan.host.start(["socat", "-t", "5", "-", `UDP4:${westTill}:7`], { input: "anyone?" });
  await closed.prints(/Connection refused/);

  const flow = await Capture.start(cloud.app.host, "eth0", "icmp and src 10.1.18.10");
  const ping = east.lan.host.start(["ping", "-n", "-i", "0.05", cloud.app.address]);
  await ping.prints(/bytes from/);
  await setOptions(east, { share: [{ subnet: "192.168.1.0/24", as: "10.1.18.0/24" }] });
  await until("a running flow to take the new map", () => flow.packets.length > 0);
  await Promise.all([ping.stop(), flow.stop()]);
  t.deepEqual(processes(), before, "no tunnel was restarted");
});

test("a LAN is carried as it is to peers that list it under routes, and an edit there loses no packet", async (t) => {
  await setAll({ cloud: { share: [{ subnet: cloudLan }] } });
  t.false(await pings(cloud.lan.host, eastTill), "the peer does not list it");
  const flow = await udpFlow(west.app.host, east.app, { intervalMs: 5 });
  const before = processes();
  // East is the server of this gateway, and the client of the other.
  await west.pod.ip("address add 172.21.0.1/24 dev net3");
  await west.lan.host.ip("address add 172.21.0.10/24 dev eth0");
  await setOptions(west, { share: [...shares.west, { subnet: "172.21.0.0/16" }] });
  await setOptions(east, {
    share: shares.east,
    routes: { cloud: [cloudLan], west: ["172.20.0.0/16", "172.21.0.0/16"] },
  });
  await untilPings(east.app.host, "172.21.0.10");
  const restarted = () => processes().map((pids, index) => pids.filter((pid) => !before[index].includes(pid)).length);
  // The servers restart in turn, and the new subnet is reached while the second one's path still drains.
  if (engine !== "builtin") await until("both of east's servers to restart", () => restarted()[1] >= 2);
  await untilPaired(east, west);
  t.deepEqual(
    await tryCalls(t, east, {
      there: [east.lan.host, cloud.lan.address, 80, east.lan.address],
      back: [cloud.lan.host, eastTill, 80, cloud.lan.address],
      behindClient: [east.app.host, "172.21.0.10", 80, east.app.address],
    }),
    { there: eastTill, back: cloud.lan.address, behindClient: east.app.address },
  );
  t.like(await flow.stop(), { lost: 0 });
  t.deepEqual(restarted(), engine === "builtin" ? [0, 0, 0] : [0, 2, 0], "only an OpenVPN server needs a restart");
  t.deepEqual(gatewayTo(await east.status(), cloud).allowedSources, ["10.1.0.0/20", cloudLan]);

  await setOptions(east, { share: shares.east, routes: { cloud: ["10.244.0.0/16"] } });
  const { problems } = await east.status();
  t.regex(problems[0].message, /settings\.yaml:\d+: slices\.red\.routes\.cloud\[0\]: .* eth0\..* last good version/);
  t.true(await pings(east.lan.host, cloud.lan.address), "what ran keeps running");

  await setOptions(east, { share: shares.east });
  t.deepEqual([...new Set(codes(await east.status()))], ["device-closed"]);
  t.like(await explain(east, east.lan.address, cloud.lan.address), { outcome: "unreachable" });
  await setOptions(east, { share: shares.east }, { release: ["net0", "net3"] });
  await setOptions(east, { share: shares.east }, { release: [] });
  t.like(await explain(east, east.lan.address, cloud.lan.address), { outcome: "wan" });
  t.deepEqual(codes(await east.status()), []);
});
