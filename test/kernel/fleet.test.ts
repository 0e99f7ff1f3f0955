import { buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { fleetIn } from "../support/fleet.ts";
import { udpFlow } from "../support/flows.ts";
import { storedKeySets } from "../support/keys.ts";
import { afterPass, hasProblem, newLab, processesOfGateway, tunnelsOf } from "../support/lab.ts";
import test from "../support/serial.ts";

const isDown = ({ gateways }) => gateways[0].state === "down";

test("a removed site is cut off whatever keys it holds, also under a name that is back, and no other loses a packet", async (t) => {
  const lab = newLab(t);
  const internet = await buildInternet(lab);
  const [cloud, shop1, shop2] = await Promise.all(
    ["cloud", "shop1", "shop2"].map((name, index) => Site.build(internet, name, index, { wans: 1 })),
  );
  const { pair, giveTo } = fleetIn(lab);
  await pair("--site", `cloud=${cloud.wan("net1").address}`, "--site", "shop1");
  [cloud, shop1].forEach(giveTo);
  await startSites(cloud, shop1);
  const tunnels = tunnelsOf(cloud.daemon);
  const bystander = await udpFlow(shop1.app.host, cloud.app, { intervalMs: 10 });

  await pair("--add", "shop2");
  [cloud, shop2].forEach(giveTo);
  await startSites(shop2);
  const stolen = await udpFlow(shop2.app.host, cloud.app, { intervalMs: 10 });
  /** With one set of keys for each gateway, the cloud has none that shop2 could come back with. */
  const isLockedOut = async () => {
    await until("the cloud to hold only the new keys", () => storedKeySets(cloud).join() === "1,1");
    await shop2.until("it is cut off", isDown, 10_000);
    return !(await pings(shop2.app.host, cloud.app.address));
  };

  // Shop2 never gets these, so the cloud keeps its old keys as well.
  await pair("--renew", "shop2");
  giveTo(cloud);
  await cloud.until("it holds both sets", hasProblem("old-keys-in-use"));
  await stolen.flows();
  await pair("--remove", "shop2");
  giveTo(cloud);
  await shop2.until("it is cut off", isDown, 10_000);
  t.false(await pings(shop2.app.host, cloud.app.address));
  await afterPass(cloud);
  t.like(await cloud.status(), { gateways: [{ name: "red-cloud-shop1" }, undefined], problems: [] });

  await pair("--add", "shop2");
  giveTo(cloud);
  await cloud.until("the gateway is back", ({ gateways }) => gateways.length === 2);
  t.true(await isLockedOut());
  giveTo(shop2);
  await untilPings(shop2.app.host, cloud.app.address);
  await stolen.flows();

  // The cloud misses the removal, and sees only other keys for the same gateway.
  await pair("--remove", "shop2");
  await pair("--add", "shop2");
  giveTo(cloud);
  t.true(await isLockedOut());
  await stolen.stop();

  t.like(await bystander.stop(), { lost: 0 });
  t.is(
    tunnels.filter((pid) => tunnelsOf(cloud.daemon).includes(pid)).length,
    processesOfGateway,
    "shop1's tunnels never restarted",
  );
});
