import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { writeWhole } from "../../deploy/lab/site.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { capped, excessiveFiles } from "../support/excesses.ts";
import { differencesFrom, settledSnapshot } from "../support/kernel-state.ts";
import { afterPass, stoppedSites } from "../support/lab.ts";
import { uciInterface } from "../support/multi-wan.ts";
import test from "../support/serial.ts";

test("a daemon under a cap on memory keeps its state while each of its inputs is past a limit", async (t) => {
  const { alpha: site } = await stoppedSites(t);
  const { settings: config, annotations, mwan3, resources } = site.files;
  const files = { config, annotations, mwan3, resources: join(resources, "red.yaml") };
  // Parsing holds up the probes, and on a busy machine for long.
  site.configure({ wans: { net1: { uploadKbps: 50_000, track: { down: 1000 } }, net2: { track: { down: 1000 } } } });
  writeWhole(mwan3, `${uciInterface("net2")}config rule web\noption use_policy blackhole\noption proto udp\n`);
  const good = Object.values(files).map((file) => [file, readFileSync(file, "utf8")]);
  await site.start([], capped(128, 60));
  const before = await settledSnapshot(site);

  const rounds = [
    { config: "alias bomb", annotations: "nesting", mwan3: "rules", resources: "brackets" },
    { config: "rules", annotations: "devices", mwan3: "size", resources: "merge bomb" },
  ];
  for (const round of rounds) {
    const cases = Object.entries(round).map(([flag, name]) => [files[flag], ...excessiveFiles[flag][name]]);
    for (const [file, , make] of cases) writeWhole(file, make());
    const tells = (problems, [file, pattern]) =>
      problems.some(({ message }) => message.includes(file) && pattern.test(message) && /stays in use/.test(message));
    await site.until("each is refused", ({ problems }) => cases.every((one) => tells(problems, one)));
    await afterPass(site);
    t.deepEqual(await differencesFrom(before, site.pod), []);
  }
  await site.daemon.stop();
  await site.start([], capped(128, 60));
  t.deepEqual(await differencesFrom(before, site.pod), []);
  t.true(await untilPings(site.lan.host, beacon.ipv4));

  for (const [file, text] of good) writeWhole(file, text);
  await site.until("all is mended", ({ problems }) => problems.every(({ code }) => code !== "limit-exceeded"));
});
