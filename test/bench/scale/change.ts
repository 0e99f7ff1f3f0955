import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../../deploy/lab/until.ts";
import { atMost, repeat } from "../figures.ts";
import { memoryMiB } from "../processes.ts";
import { Estate, sizes } from "./estate.ts";
import { rounds } from "./rounds.ts";

const runs = rounds(20);

export async function* changeFigures({ site, api, size, rules, configs }) {
  const { pod, daemon } = site;
  const events = pod.start([
    process.execPath,
    "--import",
    "tsx",
    new URL("kernel-events.ts", import.meta.url).pathname,
  ]);
  await events.prints(/listening/);
  const resident = [];
  /** To the kernel's last write, which must then show what was asked. */
  const timed = async (change, listing, expected) => {
    await sleep(Math.random() * 200);
    const startMs = Date.now();
    await change();
    // Looking sooner would take processor time from the daemon.
    await sleep(700);
    await until(`the kernel to have ${expected}`, async () => (await pod.run(...listing)).includes(expected));
    const endMs = Number(events.stdout.trimEnd().split("\n").at(-1));
    if (endMs < startMs) throw new Error(`the kernel had ${expected} before`);
    resident.push(memoryMiB(daemon.pid));
    return endMs - startMs;
  };
  const anyOf = (objects) => objects[Math.floor(Math.random() * objects.length)];
  let serial = Math.floor(Math.random() * 900);

  const ruleMs = await repeat(runs, () => {
    const port = String(20_000 + serial++);
    const change = () => api.patch(anyOf(rules), { spec: { dest_port: port } });
    return timed(change, ["nft", "--terse", "list", "table", "inet", "slicegate"], `dport ${port} `);
  });
  yield atMost("a changed rule to the kernel", ruleMs, "ms", size.most.changeMs);

  const ceilingMs = await repeat(runs, () => {
    const kbps = 3001 + serial++;
    const change = () => api.patch(anyOf(configs), { spec: { qosProfileDetails: { bandwidthGuaranteedKbps: kbps } } });
    return timed(change, ["tc", "class", "show", "dev", site.uplinks.at(-1).device], `rate ${kbps}Kbit`);
  });
  yield atMost("a changed QoS profile to the kernel", ceilingMs, "ms", size.most.changeMs);
  yield atMost("RSS during those changes", resident, "MiB", size.most.residentMiB);

  const baseline = await repeat(runs / 2, () => {
    const name = `baseline_${serial++}`;
    return timed(() => pod.nft(`add table inet ${name}`), ["nft", "list", "tables"], name);
  });
  yield atMost("a bare nft command to the kernel", baseline, "ms");
  await events.stop();
}

/** The changes at tenfold with no peer started, so that the peers' processes do not take the cores. */
export async function* tenfoldChangeFigures(newLab) {
  const estate = await Estate.build(await newLab(), sizes.tenfold);
  const { site, api, size, rules } = estate;
  await site.start(estate.flags);
  await site.until(
    "it has read everything",
    ({ gateways, slices }) =>
      gateways.filter(({ paths }) => paths.length > 0).length === size.gateways &&
      slices.flatMap(({ appPods }) => appPods).length === size.pods,
    120_000,
  );
  const isInSync = ({ status }) => status?.state === "In Sync";
  const listRules = () => api.call("GET", api.path(rules[0], false));
  await until("every rule to be in sync", async () => (await listRules()).items.every(isInSync), 120_000);
  yield* changeFigures(estate);
}
