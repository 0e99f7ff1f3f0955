import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, get } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "ava";
import { pino } from "pino";
import { until } from "../../deploy/lab/until.ts";
import { EventStreams, maxStreams } from "../../gateway/api/event-streams.ts";
import { scraper } from "../../gateway/api/metrics/scraper.ts";
import { restServer } from "../../gateway/api/server.ts";
import { noDurations, withDuration } from "../../gateway/status/durations.ts";
import { EventLog } from "../../gateway/status/events.ts";
import { streamedEvents } from "../support/requests.ts";

const emptySite = {
  interfaces: [],
  wans: [],
  policies: [],
  gateways: [],
  slices: [],
  lines: [],
  queues: [],
  problems: [],
  dns: { listeners: [], responses: {} },
};

function newSocketPath(t) {
  const folder = mkdtempSync(join(tmpdir(), "slicegate-api-"));
  t.teardown(() => rmSync(folder, { recursive: true }));
  return join(folder, "socket");
}

/** Each call of `flap` makes that many events, of about a kilobyte each. */
function flappingLog() {
  const events = new EventLog(pino({ level: "silent" }));
  let turn = 0;
  const flap = (count) => {
    for (const last = turn + count; turn < last; turn++) {
      const lan = { name: "net3", role: "lan", state: turn % 2 ? "online" : "offline", addresses: ["x".repeat(1000)] };
      events.observe({ ...emptySite, interfaces: [lan] });
    }
  };
  return { events, flap };
}

/** It reads nothing until `read` is called. */
async function openStream(socketPath, headers = {}) {
  const [response] = await once(get({ socketPath, path: "/v1/events/stream", headers, agent: false }), "response");
  response.on("error", () => undefined);
  let text = "";
  const read = async (lastId) => {
    response.on("data", (data) => (text += data));
    await until(`event ${lastId}`, () => streamedEvents(text).at(-1)?.event.id === lastId);
    return streamedEvents(text).map(({ event }) => event.id);
  };
  return { response, read };
}

async function servedLog(t) {
  const { events, flap } = flappingLog();
  const [server, path] = [restServer({ events }, undefined), newSocketPath(t)];
  await server.listen({ path });
  t.teardown(() => server.close());
  return { server, path, flap };
}

test("a stream starts after a list's id, and from the beginning for an id that it never gave", async (t) => {
  const { path, flap } = await servedLog(t);
  flap(4);
  const after = async (id) => (await openStream(path, { "last-event-id": id })).read(4);
  t.deepEqual(await after("2"), [3, 4]);
  for (const id of ["99", "another0-2", "-1", "what?"]) t.deepEqual(await after(id), [1, 2, 3, 4]);
});

test("nothing piles up for a slow reader: it skips to the events that are kept", async (t) => {
  const { path, flap } = await servedLog(t);
  const slow = await openStream(path);
  flap(20_000);
  const ids = await slow.read(20_000);
  t.true(ids.length < 2000);
  t.deepEqual(
    ids.slice(-500),
    Array.from({ length: 500 }, (_, index) => 19_501 + index),
  );
});

test("streams are limited in number, and those that nobody reads do not hold up the server's end", async (t) => {
  const { server, path, flap } = await servedLog(t);
  flap(500);
  const streams = await Promise.all(Array.from({ length: maxStreams }, () => openStream(path)));
  t.true(streams.every(({ response }) => response.statusCode === 200));
  t.is((await openStream(path)).response.statusCode, 503);
  streams[0].response.destroy();
  await until("a place to come free", async () => (await openStream(path)).response.statusCode === 200);
  await server.close();
});

test("a reader that takes nothing is dropped, and a quiet stream gets heartbeats", async (t) => {
  const { events, flap } = flappingLog();
  const [streams, path] = [new EventStreams(events, 20), newSocketPath(t)];
  let isDropped = false;
  const server = createServer((_, response) =>
    streams.open(
      response.on("close", () => (isDropped = true)),
      "",
    ),
  );
  await once(server.listen(path), "listening");
  t.teardown(() => server.close());
  const { response } = await openStream(path);
  let text = "";
  await until("two heartbeats", () => (text += response.read() ?? "").includes(":\n\n:\n\n"));
  t.false(isDropped);
  await until("the reader to be dropped", () => (flap(500), isDropped));
  response.destroy();
});

test("scrapes that come together share one reading, and a later one gets a new one", async (t) => {
  let passes = 0;
  const passDurations = withDuration(withDuration(noDurations, 0.01), 0.3);
  const scrape = scraper(() => ({ ...emptySite, kernel: { passes: ++passes + 1, passDurations }, process: {} }));
  const texts = await Promise.all(Array.from({ length: 50 }, scrape));
  t.is(passes, 1);
  t.regex(texts[49], /le="0.005"\} 0\n.*le="0.01"\} 1\n.*le="0.25"\} 1\n.*le="0.5"\} 2\n.*_sum 0.31\n.*_count 2\n/s);
  t.regex(await scrape(), /_count 3\n/);
});
