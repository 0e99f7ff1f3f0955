// Balance and classes where addresses are translated, and where a peer carries the traffic on.
import { startSites } from "../../deploy/lab/topology.ts";
import { buildChain, gatewayTo, separate, writeOptions } from "../support/chain.ts";
import { flowsByPath, manyFlows, totalLost } from "../support/classes.ts";
import { newLab } from "../support/lab.ts";
import { addSettings } from "../support/paths.ts";
import test from "../support/serial.ts";

test("flows through a relay and to an exit are balanced, and a class goes by the addresses that peers see", async (t) => {
  const { internet, sites, cloud, east, west, web } = await buildChain(newLab(t));
  const multipath = "balance";
  const classes = [{ name: "tills", source: "10.1.17.0/24", destinationPort: 7003, onMetered: "never" }];
  const share = [{ subnet: "192.168.1.0/24", as: "10.1.17.0/24" }];
  writeOptions(cloud, { multipath, classes, transit: true, exit: true, allowAll: true });
  writeOptions(west, { multipath, relay: "cloud" });
  writeOptions(
    east,
    { multipath, classes, share, relay: "cloud" },
    {
      policies: { inspected: { members: [{ slice: "red", peer: "cloud" }] } },
      rules: [{ source: "192.168.1.0/24", policy: "inspected" }],
    },
  );
  addSettings(east, ({ wans }) => Object.assign(wans.net1, { metered: true, metric: 2 }));
  await startSites(...sites);
  await separate(internet, east, west);
  await Promise.all([
    east.until("west is relayed", (status) => gatewayTo(status, west).via),
    west.until("east is relayed", (status) => gatewayTo(status, east).via),
  ]);
  const pathsUsed = async (to, port) => {
    const flows = { ...(await manyFlows(east.lan.host, to, port)), client: east };
    const seen = await Promise.all([flowsByPath(east, port, flows), flowsByPath(cloud, port, flows)]);
    t.is(totalLost(await flows.stop()), 0);
    return seen.map((byPath) => byPath.flatMap(({ length }, id) => (length > 0 ? id : [])).join());
  };
  t.deepEqual(await pathsUsed(west.app, 7001), ["0,1", "0,1"]);
  t.deepEqual(await pathsUsed(web, 7002), ["0,1", "0,1"]);
  t.deepEqual(await pathsUsed(west.app, 7003), ["1", "1"]);
});
