import manifest from "../../package.json" with { type: "json" };
import { startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { stoppedSites } from "../support/lab.ts";
import { parseMetrics, valuesOf } from "../support/metrics.ts";
import { addSettings } from "../support/paths.ts";
import { request } from "../support/requests.ts";
import test from "../support/serial.ts";

test("the cloud sees a shop go to its metered backup, decline to tell, and go away", async (t) => {
  const { alpha: cloud, bravo: shop } = await stoppedSites(t);
  addSettings(shop, ({ wans }) => Object.assign(wans.net2, { name: "lte", metered: true }));
  await startSites(cloud, shop);
  const untilSeen = (what, holds) =>
    until(`the cloud to see that ${what}`, async () => {
      const { sites } = await cloud.get("/v1/sites");
      return holds(sites[0]) ? sites[0] : Promise.reject(new Error(JSON.stringify(sites)));
    });
  const metric = async (name) => {
    const { body } = await request(cloud.pod, "http://127.0.0.1:8701/metrics");
    return valuesOf(parseMetrics(body), `slicegate_peer_${name}`, { peer: "bravo" });
  };
  const well = await untilSeen("all is well", ({ condition }) => condition === "ok");
  t.like(well, { name: "bravo", version: manifest.version, activeWan: "net1", onBackup: false, problems: [] });

  await shop.wan("net1").dropSilently();
  const cut = await untilSeen("net1 is offline", ({ problems, onBackup }) => onBackup && problems.length > 0);
  t.like(cut, {
    condition: "backup",
    activeWan: "lte",
    metered: true,
    wans: [{ state: "offline", reason: "it fails its probes" }, { active: true }],
    problems: [{ code: "wan-offline", wan: "net1" }],
  });
  const [status, sites] = await Promise.all(["status", "sites"].map((command) => cloud.cli(command).succeeds()));
  t.regex(status, /^Cluster alpha: .*, 1 site on a backup WAN, 1 site with problems\n/);
  t.regex(sites, /\nbravo +on its metered backup WAN lte +lte +net1 offline +wan-offline \(net1\)/);
  t.deepEqual([await metric("on_backup"), await metric("wan_up")], [[1], [0, 1]]);
  await cloud.daemon.prints(/site bravo is on its metered backup WAN lte/);

  addSettings(shop, { tellPeers: false });
  const declined = await untilSeen("it declines", ({ report }) => report === "declined");
  t.like(declined, { wans: [], activeWan: undefined, onBackup: undefined, version: manifest.version });
  t.false((await shop.status()).slices[0].tellPeers);
  addSettings(shop, { slices: { red: { tellPeers: true } } });
  await untilSeen("the slice's own setting wins", ({ activeWan }) => activeWan === "lte");

  await shop.daemon.stop();
  const gone = await untilSeen("its report ages", ({ connected, ageMs }) => !connected && ageMs > 1500);
  t.like(gone, { condition: "down", activeWan: "lte", problems: [{ code: "wan-offline" }] });
  t.deepEqual(await metric("on_backup"), []);
});
