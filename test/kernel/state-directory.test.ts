import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { beacon } from "../../deploy/lab/internet.ts";
import { writeWhole } from "../../deploy/lab/site.ts";
import { PingStream, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { udpFlow } from "../support/flows.ts";
import { driftOf } from "../support/kernel-state.ts";
import { hasProblem, tunnelsOf, setQos, stoppedSites } from "../support/lab.ts";
import { untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { stateVolume } from "../support/state-volume.ts";

/** Bravo's state is on a volume of its own, and its LAN sends throughout. */
async function sitesWithVolume(t) {
  const { alpha, bravo } = await stoppedSites(t);
  const volume = await stateVolume(bravo);
  const start = () => bravo.start([], volume.wrapper);
  await Promise.all([alpha.start(), start()]);
  await bravo.untilGatewaysUp();
  // The tests compare the files with what they were, and this is written a little after the gateway is up.
  await until("the keys to be stored as working", () => volume.read()["keys.json"].includes('"working"'));
  const lan = new PingStream(bravo.lan.host, beacon.ipv4);
  await lan.flows();
  return {
    bravo,
    volume,
    async restart() {
      await bravo.daemon.stop("SIGKILL");
      await start();
      await bravo.untilGatewaysUp();
      await untilPings(bravo.app.host, alpha.app.address);
    },
    async withoutOutage(work) {
      await untilSettled([alpha, bravo]);
      const processes = tunnelsOf(bravo.daemon);
      const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
      await work();
      await flow.flows();
      t.like(await flow.stop(), { lost: 0 });
      t.deepEqual(tunnelsOf(bravo.daemon), processes);
    },
    async finish() {
      await lan.flows();
      t.is((await lan.stop()).lost, 0);
      volume.copyOut();
      t.deepEqual(await driftOf(bravo, { anyPath: true }), []);
    },
  };
}

const stateProblems = ({ problems }) => problems.filter(({ code }) => code === "state-unusable");

function untilTold(site, pattern, count = 1) {
  const isTold = (status) => stateProblems(status).filter(({ message }) => pattern.test(message)).length >= count;
  return site.until(`its state ${pattern}`, isTold);
}

/** The priority is stored like any edit, and changing it drops no packet. */
async function setPriority(site, priority) {
  setQos(site, { priority });
  await site.until("the edit is in use", ({ slices }) => slices[0].qos.priority === priority);
}

test("on a full or read-only volume edits and restarts work, the good files stay, and it catches up", async (t) => {
  const { bravo, volume, restart, withoutOutage, finish } = await sitesWithVolume(t);
  const faults = [
    { begin: volume.fill, end: volume.makeRoom, told: /cannot be written: .*ENOSPC/, priority: 2 },
    { begin: volume.makeReadOnly, end: volume.makeWritable, told: /cannot be written: .*EROFS/, priority: 3 },
  ];
  for (const { begin, end, told, priority } of faults) {
    await begin();
    const good = volume.read();
    await withoutOutage(async () => {
      await setPriority(bravo, priority);
      await untilTold(bravo, told);
    });
    await restart();
    await untilTold(bravo, told);
    t.deepEqual(volume.read(), good);

    await end();
    await bravo.until("its state is written", (status) => stateProblems(status).length === 0);
    for (const name of ["sources.json", "site.json"]) t.true(volume.read()[name].includes(`"priority":${priority}`));
  }
  await finish();
});

test("truncated files are made again and newer ones left alone, under a running daemon and at a start", async (t) => {
  const { bravo, volume, restart, withoutOutage, finish } = await sitesWithVolume(t);
  const good = volume.read();
  const names = Object.keys(good);
  const truncate = (name) => writeWhole(join(volume.folder, name), good[name].slice(0, 12));
  const newer = '{"format":2}';
  await withoutOutage(async () => {
    names.forEach(truncate);
    await untilTold(bravo, /was damaged/, names.length);
    await until("the files to be whole", () => isDeepStrictEqual(volume.read(), good));
    for (const name of names) writeWhole(join(volume.folder, name), newer);
    await setPriority(bravo, 2);
    await untilTold(bravo, /has format 2/, names.length);
  });
  await restart();
  await untilTold(bravo, /has format 2/, names.length);
  t.deepEqual(new Set(Object.values(volume.read())), new Set([newer]));
  for (const name of names) rmSync(join(volume.folder, name));
  await bravo.until("its state is written", (status) => stateProblems(status).length === 0);
  await until("all files to be there", () => Object.keys(volume.read()).length === names.length);

  // With the last good resources lost and their file broken, the other state files are all that is left of the slice.
  await bravo.daemon.stop();
  truncate("sources.json");
  const [left, file] = [volume.read(), join(bravo.files.resources, "red.yaml")];
  const resources = readFileSync(file, "utf8");
  writeFileSync(file, "{ broken");
  bravo.launch([], volume.wrapper);
  await bravo.until("it holds back", hasProblem("inputs-awaited"));
  await untilTold(bravo, /sources\.json was damaged/);
  t.deepEqual(volume.read(), left);
  writeWhole(file, resources);
  await bravo.untilGatewaysUp();
  t.is(JSON.parse(volume.read()["sources.json"]).format, 1);
  await finish();
});
