import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { hasProblem, oneSite, stoppedSites } from "../support/lab.ts";
import { faultsBy } from "../support/openapi.ts";
import { addSettings } from "../support/paths.ts";
import { request, streamedEvents } from "../support/requests.ts";
import test from "../support/serial.ts";
import { qosFlags } from "../support/slices.ts";

const local = "http://127.0.0.1:8700";
const telling = [
  "/metrics",
  "/openapi.json",
  "/v1/status",
  "/v1/services",
  "/v1/flows",
  "/v1/sites",
  "/v1/history",
  "/v1/plan",
  "/v1/explain",
  "/v1/events",
  "/v1/events/stream",
];
const open = ["/healthz", "/readyz", "/"];

function statuses(host, origin, paths, ...headers) {
  return Promise.all(paths.map(async (path) => (await request(host, origin + path, ...headers)).status));
}

function all(paths, status) {
  return paths.map(() => status);
}

function follow(site, ...headers) {
  const flags = headers.flatMap((header) => ["-H", header]);
  return site.pod.start(["curl", "--noproxy", "*", "-sN", ...flags, `${local}/v1/events/stream`]);
}

test("two sites' answers fit the OpenAPI document, before and during an outage", async (t) => {
  const { alpha, bravo } = await stoppedSites(t, qosFlags(20_000, 10_000), { ipv6: true });
  addSettings(bravo, {
    slices: {
      red: {
        expose: [{ name: "web.shop", address: "10.1.31.10", port: 80, to: `${bravo.node.address}:8080` }],
        reach: [{ service: "db", port: 5432, to: `${alpha.app.address}:5432` }],
      },
    },
    dns: { interfaces: ["net0"] },
  });
  await startSites(alpha, bravo);
  await until("the service to reach alpha", async () => (await alpha.get("/v1/services")).services.length === 1);
  const document = await bravo.get("/openapi.json");
  t.deepEqual(Object.keys(document.paths).sort(), [...telling, ...open].sort());
  const asked = {
    "/healthz": 200,
    "/readyz": 200,
    "/openapi.json": 200,
    "/v1/status": 200,
    "/v1/flows": 200,
    "/v1/services": 200,
    "/v1/sites": 200,
    "/v1/events": 200,
    "/v1/history": 200,
    "/v1/history?since=1h&object=net1&points=10": 200,
    "/v1/history?since=yesterday": 400,
    "/v1/plan": 200,
    "/v1/plan?format=uci": 200,
    "/v1/plan?format=xml": 400,
    [`/v1/explain?source=${bravo.lan.address}&destination=${beacon.ipv4}&protocol=udp&port=53&sourcePort=9`]: 200,
    [`/v1/explain?source=${bravo.app.address}&destination=${alpha.app.address}&interface=net0`]: 200,
    "/v1/explain?source=nonsense": 400,
  };
  const check = async (site) => {
    for (const [url, expected] of Object.entries(asked)) {
      const { status, body } = await request(site.pod, local + url);
      t.deepEqual([url, status, faultsBy(document, url, status, JSON.parse(body))], [url, expected, []]);
    }
  };
  await Promise.all([alpha, bravo].map(check));
  await bravo.wan("net1").dropSilently();
  const status = await bravo.until("a WAN is offline", hasProblem("wan-offline"));
  await Promise.all([alpha, bravo].map(check));
  t.like(status.slices[0], { expose: [{ port: 80 }], reach: [{ service: "db" }] });

  // The check can fail, also deep in an answer.
  for (const change of [{ colour: "red" }, { state: "sideways" }, { port: undefined }]) {
    const altered = structuredClone(status);
    Object.assign(altered.gateways[0].paths[0], change);
    t.is(faultsBy(document, "/v1/status", 200, altered).length, 1);
  }
});

test("the stream tells of events as they come, resumes also after a restart, and holds up no stop", async (t) => {
  const { site } = await oneSite(t);
  await site.start();
  const first = follow(site);
  await first.prints(/net2 is online/);
  await site.wan("net1").loseCarrier();
  await first.prints(/wan-offline.*\n\n/);
  await first.stop();
  const seen = streamedEvents(first.stdout);
  t.like(seen.find(({ event }) => /net1 is offline,/.test(event.message)).event, { severity: "warning" });

  await site.wan("net1").restore();
  await site.until("all is well", ({ problems }) => problems.length === 0);
  const second = follow(site, `Last-Event-ID: ${seen.at(-1).streamId}`);
  await until("the two streams to add up to the list", async () => {
    const streamed = [...seen, ...streamedEvents(second.stdout)].map(({ event }) => event);
    return (
      /is cleared/.test(second.stdout) &&
      JSON.stringify(streamed) === JSON.stringify((await site.get("/v1/events")).events)
    );
  });

  t.is(await site.daemon.stop(), 0);
  await second.ended;
  await site.start();
  const third = follow(site, `Last-Event-ID: ${seen[0].streamId}`);
  t.is((await until("an event", () => streamedEvents(third.stdout)[0])).event.id, 1);
});

test("without a token, whatever tells of the site wants a loopback Host", async (t) => {
  const { site } = await oneSite(t);
  await site.start();
  const disguised = [...telling, "/%76%31/status", "/healthz/../v1/status", "/v1/status?/healthz"];
  t.deepEqual(await statuses(site.pod, local, disguised, "Host: rebound.example"), all(disguised, 403));
  t.deepEqual(await statuses(site.pod, local, telling, "Host: 127.0.0.1.rebound.example"), all(telling, 403));
  t.deepEqual(await statuses(site.pod, local, open, "Host: rebound.example"), all(open, 200));
});

test("with a token, whatever tells of the site wants it, and the health port has only its three routes", async (t) => {
  const { lab, site } = await oneSite(t);
  const tokenFile = join(lab.folder, "token");
  writeFileSync(tokenFile, "a-test-token\n");
  const flags = ["--state-dir", site.files.state, "--listen", ":8700", "--token-file", tokenFile];
  site.pod.start(slicegate("run", ...site.inputFlags, ...flags));
  const { host } = site.node;
  const [rest, health] = [8700, 8701].map((port) => `http://${site.addresses.cluster}:${port}`);
  await until("it is ready", async () => (await request(host, `${health}/readyz`)).status === 200);

  t.deepEqual(await statuses(host, rest, telling), all(telling, 401));
  t.deepEqual(await statuses(site.pod, local, telling, "Authorization: Bearer a-test-toke"), all(telling, 401));
  t.deepEqual(await statuses(host, rest, open), all(open, 200));
  const bearer = "Authorization: Bearer a-test-token";
  t.deepEqual(await statuses(host, rest, telling.slice(0, -1), bearer), [...Array(8).fill(200), 400, 200]);
  await follow(site, bearer).prints(/net1 is online/);

  t.deepEqual(await statuses(host, health, [...telling, ...open]), [200, ...all(telling.slice(1), 404), 200, 200, 404]);
});
