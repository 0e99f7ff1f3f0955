import { readFileSync, writeFileSync } from "node:fs";
import { beacon } from "../../deploy/lab/internet.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, oneSite, setQos, stoppedSites } from "../support/lab.ts";
import test from "../support/serial.ts";

const defaultQdisc = "/proc/sys/net/core/default_qdisc";

async function qdiscsOf(site, device) {
  return JSON.parse(await site.pod.run("tc", "-json", "-statistics", "qdisc", "show", "dev", device));
}

/** The qdisc that holds packets which belong to no slice, found by sending some. */
async function queueOfOtherTraffic(site, device) {
  const before = await qdiscsOf(site, device);
  await site.pod.run(
    "sh",
    "-c",
    `head -c 20000 /dev/zero | socat -u -b 1000 - UDP4:${beacon.ipv4}:9,so-bindtodevice=${device}`,
  );
  const after = await qdiscsOf(site, device);
  const isLeaf = ({ handle }) => !after.some(({ parent }) => parent?.startsWith(handle));
  const hasSent = ({ handle, bytes }) => bytes - before.find((qdisc) => qdisc.handle === handle).bytes >= 20_000;
  return after.find((qdisc) => isLeaf(qdisc) && hasSent(qdisc))?.kind;
}

test("other traffic keeps the kind of the default qdisc, and the default returns when slicegate lets go", async (t) => {
  const original = readFileSync(defaultQdisc);
  t.teardown(() => writeFileSync(defaultQdisc, original));
  const { alpha: site } = await stoppedSites(t);
  setQos(site, { bandwidthCeilingKbps: 20_000 });
  // A veth has no default qdisc. These have one, as a network card does: with several transmit queues, under `mq`.
  const cards = [
    { device: "wan0", kind: "fq_codel", queues: 1 },
    { device: "wan1", kind: "fq", queues: 4 },
    { device: "wan2", kind: "pfifo_fast", queues: 1, becomes: "fq_codel" },
    { device: "wan3", kind: "cake", queues: 1 },
    { device: "wan4", kind: "cake", queues: 4, isLate: true },
  ];
  for (const [index, { device, kind, queues, isLate }] of cards.entries()) {
    writeFileSync(defaultQdisc, kind);
    await site.pod.ip(
      `link add ${device} numtxqueues ${queues} type ifb`,
      `address add 198.18.${index}.2/24 dev ${device}`,
      ...(isLate ? [] : [`link set ${device} up`]),
    );
  }
  const configure = (options) => {
    const wans = cards.map(({ device }, index) => [device, { nextHop: `198.18.${index}.1`, ...options }]);
    site.configure({ wans: Object.fromEntries(wans) });
  };
  const roots = () =>
    Promise.all(cards.map(async ({ device }) => (await qdiscsOf(site, device)).find(({ root }) => root).kind));
  const assertKept = async (when) => {
    await afterPass(site);
    t.deepEqual(await roots(), Array(cards.length).fill("htb"), when);
    for (const { device, kind, becomes = kind } of cards)
      t.is(await queueOfOtherTraffic(site, device), becomes, `${device} ${when}`);
    t.like(await site.get("/v1/plan"), { inSync: true }, when);
  };
  // The kernel gives each device whatever the default is by now.
  const assertRestored = async (when) => {
    t.deepEqual(await roots(), ["cake", "mq", "cake", "cake", "mq"], when);
    t.deepEqual(
      (await qdiscsOf(site, "wan1")).map(({ kind }) => kind),
      ["mq", ...Array(4).fill("cake")],
      when,
    );
  };

  configure({});
  await site.start();
  await site.pod.ip("link set wan4 up");
  await until("the late device's tree", async () => (await roots()).at(-1) === "htb");
  await assertKept("with a ceiling alone");
  t.false(
    (await site.status()).queues.some((queue) => queue.class === "other"),
    "it has no ceiling to show",
  );
  configure({ uploadKbps: 50_000 });
  // Behind our shaper, fq would let a long queue stand.
  cards[1].becomes = "fq_codel";
  await assertKept("with the uplink's rate");
  await site.daemon.stop();
  configure({});
  await site.start();
  await assertKept("after a restart without that rate");

  setQos(site, { bandwidthCeilingKbps: 0 });
  await afterPass(site);
  await assertRestored("with no ceiling");
  configure({ uploadKbps: 50_000 });
  await afterPass(site);
  t.is(await queueOfOtherTraffic(site, "wan1"), "cake");
  await site.daemon.stop();
  await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
  await assertRestored("after cleanup");
});

test("with fq_codel, a ping passes a flood that overfills the uplink", async (t) => {
  const { site } = await oneSite(t);
  site.configure({ wans: { net1: { uploadKbps: 500 } } });
  await site.start();
  await untilPings(site.lan.host, beacon.ipv4);
  t.is((await site.status()).kernel.bulkQueue, "fq_codel");
  const flood = `const socket = require("dgram").createSocket("udp4");
    setInterval(() => socket.send(Buffer.alloc(1000), 9, "${beacon.ipv4}"), 5);`;
  site.lan.host.start([process.execPath, "-e", flood]);
  await site.until("its queue overflows", ({ queues }) => queues.some(({ drops }) => drops > 0));
  // These are as long as the flood's packets, so a FIFO would drop two in three.
  t.regex(await site.lan.host.run("ping", "-n", "-c", "15", "-i", "0.2", "-s", "1000", beacon.ipv4), / 15 received/);
});
