import test from "ava";
import fc from "fast-check";
import * as z from "zod";
import { until } from "../../deploy/lab/until.ts";
import { Budget } from "../../gateway/peers/budget.ts";
import { PeerChannel } from "../../gateway/peers/channel.ts";
import { Inbox } from "../../gateway/peers/inbox.ts";
import { Outbox } from "../../gateway/peers/outbox.ts";
import { channelLimits, jsonBytes } from "../../gateway/peers/protocol.ts";
import { readChannel } from "../../gateway/sidecar/service.ts";

const notes = { name: "notes", schema: z.string().max(20_000), mostRecords: 50, mostBytes: 1_000_000 };
const told = (inbox) => Object.fromEntries(inbox.records(notes));

function readOnePage(outbox, inbox) {
  const page = outbox.read({ topics: [notes.name], cursor: inbox.cursor });
  const bytes = readChannel.responseSerialize(page);
  if (bytes.length > channelLimits.messageBytes) throw new Error(`a page of ${bytes.length} bytes`);
  return { ...page, changes: inbox.take(readChannel.responseDeserialize(bytes)) };
}

test("a reader ends up with the sender's records, whatever changes or restarts come between its pages", (t) => {
  const step = fc.oneof(
    fc.record({ key: fc.nat(12).map(String), length: fc.option(fc.nat(20_000), { nil: undefined, freq: 3 }) }),
    fc.constantFrom("read", "read", "restart"),
  );
  const property = fc.property(fc.array(step, { maxLength: 80, size: "max" }), (steps) => {
    let outbox = new Outbox();
    const inbox = new Inbox([notes]);
    const truth = new Map();
    // What a user of the channel would have, who looks only at the keys that it is told have changed.
    const followed = new Map();
    const read = () => {
      const { changes, hasMore } = readOnePage(outbox, inbox);
      for (const key of changes.get(notes.name) ?? []) followed.set(key, inbox.records(notes).get(key));
      return hasMore;
    };
    for (const one of steps) {
      if (one === "read") read();
      else if (one === "restart") {
        outbox = new Outbox();
        for (const [key, value] of truth) outbox.set(notes.name, key, value);
      } else {
        truth.set(one.key, one.length === undefined ? undefined : "x".repeat(one.length));
        outbox.set(notes.name, one.key, truth.get(one.key));
      }
    }
    while (read());
    const present = (map) => Object.fromEntries([...map].filter(([, value]) => value !== undefined));
    t.deepEqual([told(inbox), present(followed)], [present(truth), present(truth)]);
  });
  fc.assert(property, { numRuns: 50 });
});

test("a slice of many peers announces less often, and holds up no other slice", async (t) => {
  const channel = new PeerChannel({ topics: [], onAnnounce() {}, onRead() {} });
  t.teardown(() => channel.stop());
  const gateway = (slice, index) => ({ key: `${slice}/${index}`, slice, readiness: { state: "ready" } });
  channel.follow([gateway("small", 0), ...Array.from({ length: 2500 }, (_, index) => gateway("large", index))]);
  for (const revision of [1, 2]) {
    for (const slice of ["large", "small"]) channel.tell(slice, notes, "key", `text ${revision}`);
    await until("the small slice's announcement", () => channel.revision("small") === revision);
  }
  t.is(channel.revision("large"), 1);
  channel.hurry("large");
  await until("the urgent announcement", () => channel.revision("large") === 2);
});

test("only what has changed is sent, and a restarted sender's records do not blink", (t) => {
  const filled = () => {
    const outbox = new Outbox();
    for (let key = 0; key < 10; key++) outbox.set(notes.name, String(key), "x".repeat(20_000));
    return outbox;
  };
  const outbox = filled();
  const inbox = new Inbox([notes]);
  while (readOnePage(outbox, inbox).hasMore);
  outbox.set(notes.name, "3", "x".repeat(20_000));
  outbox.set(notes.name, "never set", undefined);
  t.is(outbox.revision, 10);
  outbox.set(notes.name, "4", "short");
  outbox.set("unwanted", "4", "short");
  t.deepEqual(readOnePage(outbox, inbox).records, [["notes", "4", '"short"']]);

  const restarted = filled();
  t.like(readOnePage(restarted, inbox), { hasMore: true, changes: new Map() });
  t.is(inbox.records(notes).size, 10);
  let last;
  while ((last = readOnePage(restarted, inbox)).hasMore);
  t.deepEqual(last.changes, new Map([["notes", new Set(["4"])]]));
});

test("a sender does not remember removals for ever, and a reader that has missed them still drops the records", (t) => {
  const outbox = new Outbox();
  const inbox = new Inbox([notes]);
  outbox.set(notes.name, "gone", "soon");
  outbox.set(notes.name, "kept", "always");
  readOnePage(outbox, inbox);
  outbox.set(notes.name, "gone", undefined);
  for (let key = 0; key < 10_000; key++) for (const value of ["", undefined]) outbox.set(notes.name, `${key}`, value);
  t.is(readOnePage(outbox, inbox).records.length, 1);
  t.deepEqual(told(inbox), { kept: "always" });
});

test("a peer's records are kept only if they are wanted, valid and within the topic's limits", (t) => {
  const inbox = new Inbox([notes]);
  const take = (...records) => inbox.take({ cursor: { epoch: 1, revision: 1 }, hasMore: false, records });
  const nested = `${"[".repeat(15_000)}${"]".repeat(15_000)}`;
  take(["notes", "good", '"yes"'], ["routes", "0.0.0.0/0", '"me"'], ["notes", "deep", nested], ["notes", "cut", '"']);
  t.deepEqual([told(inbox), inbox.refusedTopics], [{ good: "yes" }, ["notes"]]);
  take(["notes", "deep", null], ["notes", "cut", '"whole"']);
  t.deepEqual(inbox.refusedTopics, []);

  take(...Array.from({ length: 1000 }, (_, key) => ["notes", `${key}`, '""']));
  t.is(inbox.records(notes).size, notes.mostRecords);
  const small = { ...notes, mostBytes: 2500 };
  const tight = new Inbox([small]);
  const records = ["a", "b", "c"].map((key) => ["notes", key, JSON.stringify("x".repeat(1000))]);
  tight.take({ cursor: { epoch: 1, revision: 3 }, hasMore: false, records });
  t.deepEqual([...tight.records(small).keys()], ["a", "b"]);
  t.throws(() => readChannel.responseDeserialize(Buffer.from(nested)));
});

test("after a burst of 4 MiB, calls get 128 kB or 8 calls a second", (t) => {
  for (const [bytes, perMinute] of [
    [64_000, 120],
    [10, 469],
  ]) {
    const budget = new Budget();
    let [calls, nowMs] = [0, 0];
    for (; nowMs < 60_000; nowMs += budget.waitMs(nowMs), calls++) budget.spend(bytes, nowMs);
    const burst = (4 * 1024 * 1024) / Math.max(bytes, 16_384);
    t.true(Math.abs(calls - burst - perMinute) < 2, `${calls} calls of ${bytes} bytes`);
  }
});

/** Two channels that call each other directly. `slices` are those of the sender's gateways to the receiver. */
function linked(t, ...slices) {
  const gateways = slices.map((slice) => ({
    key: slice,
    slice,
    peer: "far",
    subject: {},
    readiness: { state: "ready" },
  }));
  const paths = slices.map((slice) => ({ gatewayKey: slice, slice: { name: slice } }));
  const seen = { calls: 0, changes: [] };
  const announce = () =>
    paths.forEach((path) => receiver.observe(path.gatewayKey, path, `${sender.revision(path.gatewayKey)}`));
  const sender = new PeerChannel({ topics: [], onAnnounce: announce, onRead() {} });
  const receiver = new PeerChannel({
    topics: [notes],
    async readPage(path, request) {
      seen.calls++;
      return sender.answer(path, request);
    },
    onRead: ({ key }, changes) => seen.changes.push(...[...(changes.get("notes") ?? [])].map((one) => `${key} ${one}`)),
  });
  for (const channel of [sender, receiver]) {
    channel.follow(gateways);
    t.teardown(() => channel.stop());
  }
  return { sender, receiver, gateways, paths, seen, announce };
}

test("a peer hears only of its own slice, and its records go with its gateway or its channel", async (t) => {
  const { sender, receiver, gateways, paths, seen, announce } = linked(t, "red", "blue");
  sender.tell("red", notes, "secret", "for red");
  sender.tell("blue", notes, "hello", "for blue");
  await until("both to be heard", () => seen.changes.length === 2);
  t.deepEqual([...receiver.heard("blue", notes)], [["hello", "for blue"]]);
  announce();
  await new Promise(setImmediate);
  t.is(seen.calls, 2, "nothing is asked while nothing changes");

  receiver.observe("red", undefined, "1");
  t.is(receiver.heard("red", notes).size, 1, "they stay while it is down");
  receiver.observe("red", paths[0], undefined);
  t.is(receiver.heard("red", notes).size, 0, "it is back as an older release");
  receiver.follow([gateways[0], { ...gateways[1], peer: "another" }]);
  t.is(receiver.heard("blue", notes).size, 0);
  t.deepEqual(seen.changes.slice(2), ["red secret", "blue hello"]);
});

test("a peer that calls without rest is turned away, and another is not", (t) => {
  const { sender, paths } = linked(t, "red", "blue");
  sender.tell("red", notes, "long", "x".repeat(20_000));
  let bytes = 0;
  for (let page; bytes < 2 ** 30 && (page = sender.answer(paths[0], { topics: ["notes"] }));) bytes += jsonBytes(page);
  t.true(bytes > 4 * 2 ** 20 && bytes < 16 * 2 ** 20, `${bytes} bytes`);
  t.truthy(sender.answer(paths[1], { topics: ["notes"] }));
});
