// The faults here are ones that a real API server cannot be made to show at will.
import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { KubeApi } from "../../gateway/kube/api.ts";
import { Collection } from "../../gateway/kube/collection.ts";
import { kindOf } from "../../gateway/kube/objects.ts";
import { makePairKeys } from "../../gateway/pair/certificates.ts";
import { cli, folderWith } from "../support/offline.ts";
import test from "../support/serial.ts";

const item = (name) => ({ metadata: { name, resourceVersion: "5" } });
const list = (names, more) => (response) =>
  response.end(JSON.stringify({ metadata: { resourceVersion: "5", ...more }, items: names.map(item) }));
const events =
  (...lines) =>
  (response) =>
    response.end(lines.map((line) => `${JSON.stringify(line)}\n`).join(""));
const refuse = (code, headers) => (response) => response.writeHead(code, headers).end("{}");

/** Answers each request from the script in turn, over a socket file. Gives the requests, and the names held at each change. */
async function play(t, script) {
  const socketPath = join(folderWith(t), "socket");
  const requests = [];
  const server = createServer((request, response) =>
    script[requests.push({ url: request.url, ms: performance.now() }) - 1]?.(response),
  );
  await once(server.listen(socketPath), "listening");
  const config = {
    getCurrentCluster: () => ({ server: "http://localhost" }),
    getCurrentUser: () => null,
    applyToHTTPSOptions: (options) => void (options.socketPath = socketPath),
  };
  const held = [];
  const collection = new Collection(new KubeApi("Hub", () => config), { kind: kindOf("v1", "Secret") }, () =>
    held.push(collection.all.map(({ metadata }) => metadata.name).join()),
  );
  t.teardown(() => {
    collection.stop();
    server.close().closeAllConnections();
  });
  await until("the script to run out", () => requests.length > script.length);
  return { requests, held };
}

test("410 in a watch brings a new list, and a bookmark moves the version", async (t) => {
  const bookmark = { type: "BOOKMARK", object: { metadata: { resourceVersion: "9" } } };
  const { requests, held } = await play(t, [
    list(["a"]),
    events({ type: "ADDED", object: item("b") }, bookmark),
    events({ type: "ERROR", object: { code: 410 } }),
    list(["b"]),
  ]);
  t.deepEqual(held, ["a", "a,b", "b"]);
  t.deepEqual(
    requests.map(({ url }) => /resourceVersion=(\d+)/.exec(url)?.[1] ?? "list"),
    ["list", "5", "9", "list", "5"],
  );
});

test("an error or rubbish in a watch that the server keeps open brings a new list, and no crash", async (t) => {
  const keptOpen = (line) => (response) => response.write(`${line}\n`);
  const { held } = await play(t, [
    list(["a"]),
    keptOpen(JSON.stringify({ type: "ERROR", object: { code: 410 } })),
    list(["b"]),
    keptOpen("<html>"),
    list(["c"]),
  ]);
  t.deepEqual([...new Set(held)], ["a", "b", "c"]);
});

test("429 is waited out as the server asks, and neither it, a 404, rubbish nor half a list deletes anything", async (t) => {
  const rubbish = (response) => response.end("<html>");
  const { requests, held } = await play(t, [
    list(["a", "b"]),
    refuse(429, { "retry-after": "1" }),
    refuse(404),
    rubbish,
    list(["a"], { continue: "x" }),
    refuse(500),
  ]);
  t.true(requests[2].ms - requests[1].ms >= 990);
  t.deepEqual([...new Set(held)], ["a,b"]);
});

test("kinds that are not installed are asked for over one lasting connection", async (t) => {
  const socketPath = join(folderWith(t), "socket");
  const { ca, server: identity } = await makePairKeys("localhost", "client", 1);
  const sockets = [];
  const server = createTlsServer({ cert: identity.certificate, key: identity.privateKey }, ({ socket }, response) => {
    sockets.push(socket);
    refuse(404)(response);
  });
  server.keepAliveTimeout = 0;
  await once(server.listen(socketPath), "listening");
  const api = new KubeApi("Hub", () => ({
    getCurrentCluster: () => ({ server: "https://localhost" }),
    getCurrentUser: () => null,
    applyToHTTPSOptions: (options) => void Object.assign(options, { socketPath, ca }),
  }));
  const kinds = ["One", "Two", "Three"].map((name) => kindOf("example.test/v1", name));
  const collections = kinds.map((kind) => new Collection(api, { kind }, () => undefined));
  t.teardown(() => {
    for (const collection of collections) collection.stop();
    server.close().closeAllConnections();
  });
  await until("each to be asked for three times", () => sockets.length >= 3 * kinds.length, 60_000);
  t.is(new Set(sockets.slice(kinds.length)).size, 1);
});

test("the two credential forms exclude each other", (t) => {
  t.is(cli(["run", "--hub-kubeconfig", "a", "--hub-credentials", "b"]).status, 2);
});
