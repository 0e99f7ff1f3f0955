// The data channel's pure parts, under ASan and UBSan.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import ava from "ava";
import fc from "fast-check";
import { compileDriver } from "../support/channel-programs.ts";
import test from "../support/serial.ts";
import { flag, largePacket, segmentsOf, ipPacket } from "../support/ip-packets.ts";

const folder = mkdtempSync(join(tmpdir(), "slicegate-"));
let driver;
ava.before(async () => (driver = await compileDriver(folder)));
ava.after.always(() => rmSync(folder, { recursive: true }));

/** Runs one of driver.cc's commands for each list of arguments, and returns the words that each has printed. */
function ask(verb, cases) {
  const input = cases.map((words) => `${verb} ${words.join(" ")}\n`).join("");
  const lines = execFileSync(driver, { input, encoding: "utf8", maxBuffer: Infinity }).split("\n");
  return cases.map((_, place) => lines[place].split(" ").slice(0, -1));
}

const hex = (bytes) => bytes.toString("hex");
const onWire = (segments) => segments.map((fields) => hex(ipPacket(fields)));
const sample = (arbitrary, numRuns = 400) => fc.sample(arbitrary, { seed: 1, numRuns });

function largePackets({ ipWords = fc.nat(10), flags = fc.nat(255), least = 1 } = {}) {
  return fc
    .record({
      transport: fc.constantFrom("tcp", "udp"),
      family: fc.constantFrom(4, 6),
      ipWords,
      flags,
      tcpWords: fc.nat(10),
      id: fc.nat(0xffff),
      sequence: fc.oneof(fc.nat(), fc.integer({ min: 2 ** 32 - 5000, max: 2 ** 32 - 1 })),
      segmentBytes: fc.oneof(fc.integer({ min: 1, max: 30 }), fc.integer({ min: 31, max: 1460 })),
      count: fc.oneof({ weight: 5, arbitrary: fc.integer({ min: least, max: 6 }) }, fc.constant(44)),
      short: fc.oneof(fc.constant(0), fc.nat()),
      pattern: fc.uint8Array({ minLength: 1 }),
    })
    .map((fields) => {
      const { count, segmentBytes, short, pattern } = fields;
      return { ...fields, data: Buffer.alloc(count * segmentBytes - (short % segmentBytes), pattern) };
    });
}
const ordinary = largePackets({
  ipWords: fc.constant(0),
  flags: fc.constantFrom(flag.ack, flag.ack | flag.push, flag.ack | flag.echo),
  least: 3,
});

test("segmenting gives what a network card would, for both families and protocols, any options, flags and lengths", (t) => {
  const cases = sample(largePackets());
  const made = ask(
    "segment",
    cases.map((fields) => [hex(largePacket(fields))]),
  );
  for (const [place, fields] of cases.entries()) t.deepEqual(made[place], onWire(segmentsOf(fields)));
});

test("a run of ordinary segments becomes the one packet that they were made of", (t) => {
  const cases = sample(ordinary);
  const joined = ask(
    "coalesce",
    cases.map((fields) => onWire(segmentsOf(fields))),
  );
  for (const [place, fields] of cases.entries()) t.deepEqual(joined[place], [hex(largePacket(fields))]);
});

test("a segment that differs in any way that matters is never joined, and all keep their bytes and order", (t) => {
  const flipLast = (packet) => packet.slice(0, -1) + (packet.endsWith("0") ? "1" : "0");
  const constants = (values) => Object.entries(values).map(([key, value]) => () => ({ [key]: value }));
  const ofBoth = [
    ...constants({ port: 81, tos: 3, ttl: 63, source: 2, ipWords: 1, data: Buffer.alloc(0), isDamaged: true }),
    ({ family, id }) => (family === 4 ? { id: id + 9 } : { family: 4 }),
    ({ family }) => (family === 4 ? { fragment: 0x2000 } : { family: 4 }),
  ];
  const ofTcp = [
    ...["fin", "syn", "reset", "urgent", "reduced", "echo", "ack"].map((name) => ({ flags }) => ({
      flags: flags ^ flag[name],
    })),
    ...constants({ ack: 8, window: 501, transport: "udp" }),
    ({ sequence }) => ({ sequence: sequence + 1 }),
    ({ tcpWords }) => (tcpWords > 0 ? { option: 0 } : { tcpWords: 1 }),
  ];
  const ofUdp = constants({ checksum: 0, length: 8, transport: "tcp" });
  const differences = Object.entries({ tcp: ofTcp, udp: ofUdp }).flatMap(([transport, own]) =>
    [...ofBoth, ...own].map((differ) => ({ transport, differ })),
  );
  const cases = sample(ordinary, 20 * differences.length).map((fields, place) => {
    const { transport, differ } = differences[place % differences.length];
    const segments = segmentsOf({ ...fields, transport }).slice(0, 3);
    Object.assign(segments[1], differ(segments[1]));
    return onWire(segments).map((packet, index) => (segments[index].isDamaged ? flipLast(packet) : packet));
  });
  const written = ask("coalesce", cases);
  for (const [place, packets] of cases.entries())
    t.deepEqual(
      written[place],
      packets.map((packet) => "00".repeat(10) + packet),
    );
});

test("what is joined stays within a packet's length, and segments again into what came", (t) => {
  const run = fc.tuple(ordinary, fc.array(fc.constantFrom(1, 700, 1400, 1400, 1400), { minLength: 1, maxLength: 4 }));
  const cases = sample(run, 60).map(([fields, lengths]) => {
    let { sequence } = fields;
    return onWire(
      Array.from({ length: 150 }, (_, place) => {
        const data = Buffer.alloc(lengths[Math.floor(place / 70) % lengths.length], place);
        const segment = { ...fields, flags: flag.ack, id: place, data, sequence };
        sequence += data.length;
        return segment;
      }),
    );
  });
  for (const [place, joined] of ask("coalesce", cases).entries()) {
    t.true(joined.length < 10 && joined.every((packet) => packet.length / 2 <= 10 + 65_535));
    t.deepEqual(
      ask(
        "segment",
        joined.map((packet) => [packet]),
      ).flat(),
      cases[place],
    );
  }
});

test("the replay window takes each id once, and none that is 2,048 or more behind", (t) => {
  const step = fc.oneof(
    fc.integer({ min: -3, max: 3 }),
    fc.constantFrom(-2049, -2048, -2047, 2047, 2048, 2049, 70_000),
  );
  const cases = sample(
    fc.tuple(fc.constantFrom(0, 2 ** 32 - 5000), fc.array(step, { maxLength: 200, size: "max" })),
  ).map(([id, steps]) => steps.map((by) => (id = Math.min(2 ** 32 - 1, Math.max(0, id + by)))));
  for (const [place, verdicts] of ask("window", cases).entries()) {
    const seen = new Set([0]);
    const expected = cases[place].map((id) => {
      const isFresh = !seen.has(id) && Math.max(...seen) - id < 2048;
      if (isFresh) seen.add(id);
      return isFresh;
    });
    t.deepEqual(verdicts, expected.map(Number).map(String));
  }
});

test("a key asks to be replaced at half of either limit, and seals nothing past it", (t) => {
  const ids = ["1", "2", "3r", "4r", "5r", "6r"];
  t.deepEqual(
    ask("limit", [
      [6, 1000, 17],
      [1000, 18, 17],
    ]),
    [ids, ids],
  );
});

test("a numbered packet is as long as it was, and is restored whole, also where its number wraps", (t) => {
  const packet = "4500001c000140004011269b0a01000a0a01002a0001000200080000";
  const cases = [
    [0x12345678, 0x12345000],
    [2 ** 32 + 5, 2 ** 32 - 9],
    [2 ** 32 - 5, 2 ** 32 + 9],
  ];
  t.deepEqual(
    ask(
      "number",
      cases.map((numbers) => [packet, ...numbers]),
    ),
    [
      ["e500123400014000401156780a01000a0a01002a0001000200080000", String(0x12345678), packet],
      ["e500000000014000401100050a01000a0a01002a0001000200080000", String(2 ** 32 + 5), packet],
      ["e500ffff000140004011fffb0a01000a0a01002a0001000200080000", String(2 ** 32 - 5), packet],
    ],
  );
});

const near = { oneWayMs: 5 };
const far = { oneWayMs: 30 };
const cut = { cutAtMs: 5000, cutForMs: 9000 };

/** Plays 10 s of a steady flow of 1,000-byte packets that is routed to the first line. */
function play(mode, protocol, packetsPerSecond, ...lines) {
  const usual = { oneWayMs: 0, lossPercent: 0, kbps: 1e6, queueMs: 100, cutAtMs: 0, cutForMs: 0, isMetered: false };
  const words = lines.flatMap((line) => Object.values({ ...usual, ...line }).map(Number));
  const [lost, repeated, reordered, gapMs, delayMs, slowShare, ...shares] = ask("multipath", [
    [mode, protocol, packetsPerSecond, ...words],
  ])[0].map(Number);
  return { lost, repeated, reordered, gapMs, delayMs, slowShare, shares };
}

test("a cut loses nothing, and pauses a flow for the paths' difference in delay, or with resend for a timeout more", (t) => {
  for (const [first, second] of [
    [near, far],
    [far, near],
  ])
    for (const [mode, mostGapMs] of [
      ["duplicate", 10 + 25],
      ["resend", 100 + 2 * first.oneWayMs],
    ]) {
      const result = play(mode, "udp", 200, { ...first, ...cut }, second);
      t.like(result, { lost: 0, repeated: 0 });
      t.true(result.gapMs <= mostGapMs, JSON.stringify(result));
    }
});

test("resend uses the second path only after a fault, and stops again", (t) => {
  const calm = play("resend", "udp", 200, near, far);
  t.true(calm.shares[0] < 1.02 && calm.shares[1] === 0, JSON.stringify(calm));
  const blip = play("resend", "udp", 200, { ...near, cutAtMs: 2000, cutForMs: 300 }, far);
  t.true(blip.lost === 0 && blip.shares[1] > 0.03 && blip.shares[1] < 0.12, JSON.stringify(blip));
});

test("5 % loss on both paths is repaired, and TCP gets its packets in order", (t) => {
  const lossy = { lossPercent: 5 };
  for (const mode of ["duplicate", "resend"]) {
    t.like(play(mode, "udp", 200, { ...near, ...lossy }, { ...far, ...lossy }), { lost: 0, repeated: 0 });
    t.like(play(mode, "tcp", 2000, { ...far, ...lossy }, { ...near, ...lossy }), {
      lost: 0,
      repeated: 0,
      reordered: 0,
    });
  }
});

test("the loss of a line that is full is left for TCP to see, and holds nothing up for long", (t) => {
  const result = play("resend", "tcp", 1300, { ...near, kbps: 10_000 }, far);
  t.true(result.lost > 300 && result.shares[1] < 0.02 && result.delayMs < 200, JSON.stringify(result));
});

test("a download that overfills a short queue is not repaired, and loss alone never spends a metered path", (t) => {
  for (const protocol of ["tcp", "udp"]) {
    const shaped = play("resend", protocol, 1500, { ...near, kbps: 10_000, queueMs: 3 }, far);
    t.true(shaped.lost > 2000 && shaped.shares[1] < 0.03, JSON.stringify(shaped));
    const lossy = play("resend", protocol, 500, { ...near, lossPercent: 2 }, { ...far, isMetered: true });
    t.true(lossy.lost === 0 && lossy.shares[1] < 0.001, JSON.stringify(lossy));
  }
});

test("packets that may not take the metered path are given up soon after a cut, and hold up no others for long", (t) => {
  const result = play("resend", "mixed", 200, { ...near, ...cut }, { ...far, isMetered: true });
  t.true(result.lost === 500 && result.delayMs < 400, JSON.stringify(result));
});

test("a slow second path is given only the copies that it can carry, and never holds up the first", (t) => {
  const result = play("duplicate", "tcp", 5000, far, { ...near, kbps: 4000 });
  t.like(result, { lost: 0, reordered: 0 });
  t.true(result.delayMs <= 32 && result.shares[1] > 0.05 && result.shares[1] < 0.15, JSON.stringify(result));
});

test("a loss on the first path is repaired there if the second is much slower", (t) => {
  const result = play("duplicate", "tcp", 500, { ...near, lossPercent: 1 }, { oneWayMs: 400 });
  t.true(result.lost === 0 && result.slowShare < 0.15, JSON.stringify(result));
});

test("after both paths were away for longer than packets are kept, TCP does not wait for them", (t) => {
  const away = { cutAtMs: 2000, cutForMs: 3000 };
  const result = play("resend", "tcp", 200, { ...near, ...away }, { ...far, ...away });
  t.true(result.gapMs < 3300 && result.shares[0] + result.shares[1] < 2.5, JSON.stringify(result));
});

/** Plays 10 s of flows into a line of 1,000 packets a second. */
function share(...flows) {
  const numbers = ask("queue", [flows.flat()])[0].map(Number);
  return flows.map((_, index) => ({ sent: numbers[2 * index], waitMs: numbers[2 * index + 1] }));
}

test("in the queue a small flow waits for no large one, and large ones share equally and wait a bounded time", (t) => {
  const [call, flood, bulk] = share(["bulk", 50], ["bulk", 5000], ["bulk", 600]);
  t.true(call.sent === 499 && call.waitMs <= 2, JSON.stringify(call));
  t.true(Math.abs(flood.sent - bulk.sent) < 100 && flood.waitMs <= 200, JSON.stringify([flood, bulk]));
  t.true(bulk.sent > 4600);
});

test("the fast lane passes any number of flows, and a flood in it leaves them 70 %", (t) => {
  const [video] = share(["fast", 250], ...Array.from({ length: 40 }, () => ["bulk", 100]));
  t.true(video.sent === 2499 && video.waitMs <= 1, JSON.stringify(video));
  const [, bulk] = share(["fast", 5000], ["bulk", 5000]);
  t.true(Math.abs(bulk.sent - 7000) < 50, JSON.stringify(bulk));
});
