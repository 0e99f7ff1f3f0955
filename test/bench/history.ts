// A daemon's history over simulated days, with the real recorder and a real file on the temporary folder's disk.
import { mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { historyFileName } from "../../gateway/history/history-file.ts";
import { day, hour, minute, RecordedSite, second } from "../support/history.ts";
import { atMost } from "./figures.ts";
import { sizes } from "./scale/estate.ts";

const days = Number(process.env.HISTORY_DAYS ?? 2);
const pageBytes = 4096;
/** What a journalling file system may add to each synced append: the inode's block, a descriptor and a commit block. */
const journalBytes = 3 * pageBytes;

function heldMiB() {
  setFlagsFromString("--expose-gc");
  for (let round = 0; round < 3; round++) runInNewContext("gc")();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return (heapUsed + arrayBuffers) / 2 ** 20;
}

/** The kernel's count of the pages that this process has made dirty. */
function written() {
  const counts = Object.fromEntries(
    readFileSync("/proc/self/io", "utf8")
      .split("\n")
      .map((line) => line.split(": ")),
  );
  return Number(counts.write_bytes);
}

/** A bad day: in each hour a WAN flaps, a peer is away, the other WAN is lossy, and a problem comes and goes. */
async function playDay(site) {
  const [net1, net2] = site.wans;
  for (const endMs = site.nowMs + day; site.nowMs < endMs;) {
    const startMs = site.nowMs;
    for (const one of [...site.wans, ...site.peers]) one.kbps = 10 + 5000 * Math.random();
    for (let flaps = 0; flaps < 3; flaps++) await site.cut(net1, 20 * second, 40 * second);
    await site.pass(10 * minute);
    await site.cut(site.peers[Math.floor(startMs / hour) % site.peers.length], 2 * minute, 10 * minute);
    net2.lossPercent = 10;
    await site.pass(5 * minute);
    net2.lossPercent = 0;
    for (const type of ["problem", "problem-cleared"])
      site.recorder.note({ type, severity: "warning", object: "Hub", message: "api-unreachable: ".padEnd(200, "x") });
    await site.pass(startMs + hour - site.nowMs);
  }
}

/** Fills the outages and the events to their limits, as a month far worse than those days would. */
function fillUp({ recorder, nowMs }) {
  const [entry] = recorder.outages.entries(nowMs);
  const copies = Array.from({ length: 5000 }, (_, id) =>
    JSON.parse(JSON.stringify({ ...entry, id: String(id), endMs: nowMs })),
  );
  recorder.outages.restore(copies, [], false);
  for (let id = 0; id < 500; id++)
    recorder.note({
      type: "repair",
      severity: "warning",
      object: "Kernel",
      message: Buffer.alloc(500, String(id)).toString(),
    });
}

async function* figuresAt(title, options, most = {}) {
  const folder = mkdtempSync(join(tmpdir(), "slicegate-history-"));
  try {
    const emptyMiB = heldMiB();
    const site = await RecordedSite.start({ folder, ...options });
    const save = site.file.save.bind(site.file);
    let saves = 0;
    site.file.save = () => {
      saves++;
      return save();
    };
    const [megabytes, withJournal, fileMegabytes] = [[], [], []];
    while (megabytes.length < days) {
      const before = { bytes: written(), saves };
      await playDay(site);
      const bytes = written() - before.bytes;
      if (bytes === 0) throw new Error(`${folder} is in memory. Set TMPDIR to a folder on a disk.`);
      megabytes.push(bytes / 1e6);
      withJournal.push((bytes + (saves - before.saves) * journalBytes) / 1e6);
      fileMegabytes.push(statSync(join(folder, historyFileName)).size / 1e6);
    }
    yield atMost(`${title}: written in a day, in whole pages`, megabytes, "MB", most.megabytes, 1);
    yield atMost(`${title}: the same, with 12 KiB more for each sync`, withJournal, "MB", most.megabytes, 1);
    yield atMost(`${title}: the file at the end of a day`, fileMegabytes, "MB", undefined, 1);
    yield atMost(`${title}: memory`, [heldMiB() - emptyMiB], "MiB", most.mebibytes, 1);
    fillUp(site);
    yield atMost(
      `${title}: memory with 5,000 outages and 500 events`,
      [heldMiB() - emptyMiB],
      "MiB",
      most.mebibytes,
      1,
    );
    const { series, outages } = await site.report();
    if (series.length !== options.gateways + 2 || outages.length === 0) throw new Error("the history is not whole");
  } finally {
    rmSync(folder, { recursive: true });
  }
}

export async function* historyFigures() {
  yield* figuresAt("usual size", { gateways: sizes.usual.gateways }, { megabytes: 20, mebibytes: 10 });
  yield* figuresAt("250 peers", { gateways: 250, periodMs: 10 * second });
}
