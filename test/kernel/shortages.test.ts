// What the daemon depends on may stall or run out.
import { execFileSync } from "node:child_process";
import { closeSync, constants, openSync, readdirSync, readSync, writeSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { graceMs } from "../../gateway/sources/grace.ts";
import { afterPass, hasProblem, oneSite, setQos, tunnelsOf, twoSites } from "../support/lab.ts";
import { routingSite } from "../support/multi-wan.ts";
import { addSettings } from "../support/paths.ts";
import { request } from "../support/requests.ts";
import test from "../support/serial.ts";

const limitFiles = ({ daemon }, soft) => execFileSync("prlimit", ["--pid", String(daemon.pid), `--nofile=${soft}:`]);

async function failsOver(t, site) {
  await site.wan("net1").loseCarrier();
  await site.until("the other WAN is active", (status) => activeWan(status) === "net2");
  t.true(await untilPings(site.lan.host, beacon.ipv4));
}

/** Opens connections that never finish a request, and prints how many are left whenever one is closed. */
async function holdConnections(host, address, port, count) {
  const script = `let open = ${count};
    for (let made = 0; made < ${count}; made++) {
      const socket = require("net").connect(${port}, "${address}").on("error", () => {}).resume();
      socket.write(${port} === 5000 ? "PRI * HTTP/2.0" : "GET /healthz HTTP/1.1\\r\\n");
      socket.on("close", () => console.log("open", --open));
    }`;
  const holder = host.start([process.execPath, "-e", script]);
  await holder.prints(/^open 64$/m);
  return holder;
}

test("idle connections are bounded and ended, and keep out neither the kubelet nor an event stream", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  const stream = bravo.pod.start(["curl", "--noproxy", "*", "-sN", "http://127.0.0.1:8700/v1/events/stream"]);
  await stream.prints(/net1 is online/);
  const [, tunnelAddress] = /peer (169\.254\.[\d.]+)/.exec(await alpha.pod.run("ip", "-4", "address"));
  const [health, rest] = await Promise.all([
    holdConnections(bravo.pod, "127.0.0.1", 8701, 300),
    holdConnections(bravo.pod, "127.0.0.1", 8700, 300),
    holdConnections(alpha.pod, tunnelAddress, 5000, 300),
  ]);
  t.true(readdirSync(`/proc/${bravo.daemon.pid}/fd`).length < 300);
  t.is((await request(bravo.pod, "http://127.0.0.1:8701/readyz")).status, 200);
  await failsOver(t, bravo);
  await stream.prints(/net1 is offline/);
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  await Promise.all([health, rest].map((holder) => holder.prints(/^open 0$/m)));
});

test("a daemon that runs out of descriptors removes nothing, says so, and catches up", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  const [killed] = tunnelsOf(bravo.daemon);
  limitFiles(bravo, 3);
  process.kill(killed, "SIGKILL");
  setQos(bravo, { priority: 2 });
  await bravo.wan("net1").loseCarrier();
  // A file that read as empty would be removed by now.
  await sleep(graceMs + 1000);
  // With each few more, another call is the first to fail.
  const inUse = readdirSync(`/proc/${bravo.daemon.pid}/fd`).length;
  for (let more = 0; more < 12; more++) {
    limitFiles(bravo, inUse + more);
    await request(bravo.pod, "http://127.0.0.1:8701/metrics").catch(() => undefined);
    await sleep(300);
  }
  limitFiles(bravo, 1024);

  await bravo.until("it tells of it", hasProblem("descriptors-exhausted"));
  await bravo.until(
    "it has caught up",
    (status) => status.slices[0].qos.priority === 2 && activeWan(status) === "net2",
  );
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.true(await untilPings(bravo.lan.host, beacon.ipv4));
  t.is((await request(bravo.pod, "http://127.0.0.1:8701/metrics")).status, 200);
  t.notRegex(bravo.daemon.output, /no longer in the inputs/);
});

test("a shortage of descriptors changes no verdict of probes that each need a socket", async (t) => {
  const wan = { track: { targets: beacon.ipv4, method: "tcp", intervalMs: 50, timeoutMs: 100 } };
  const { site } = await routingSite(t, { settings: { wans: { net1: wan, net2: wan } } });
  await site.wan("net1").dropSilently();
  await site.until("the other WAN is active", (status) => activeWan(status) === "net2");
  const before = (await site.status()).wans[1].tracker.turn;
  const logged = site.daemon.output.length;
  limitFiles(site, 3);
  // This stretch is the subject, and the daemon can tell nothing during it.
  await sleep(2000);
  limitFiles(site, 1024);
  await site.until("it tells of it", hasProblem("descriptors-exhausted"));
  const resumed = await site.until("both are probed", ({ wans }) => wans.every(({ unprobed }) => !unprobed));
  const { turn } = resumed.wans[1].tracker;
  const { wans } = await site.until("another round has ended", ({ wans }) => wans[1].tracker.turn > turn);
  t.deepEqual([wans[0].state, wans[1].state, turn >= before], ["offline", "online", true]);
  t.notRegex(site.daemon.output.slice(logged), /net1 is online|net2 is offline/);
});

test("a full log pipe holds up neither a failover nor SIGTERM", async (t) => {
  const { lab, site } = await oneSite(t);
  const fifo = join(lab.folder, "log");
  execFileSync("mkfifo", [fifo]);
  const pipe = openSync(fifo, constants.O_RDWR | constants.O_NONBLOCK);
  t.teardown(() => closeSync(pipe));
  const fill = () => t.throws(() => [...Array(10_000)].forEach(() => writeSync(pipe, "\n".repeat(512))));
  fill();
  site.launch([], ["sh", "-c", `exec "$@" >${fifo}`, "sh"]);
  await site.until("it is ready", ({ ready }) => ready);
  await failsOver(t, site);

  let log = "";
  await until("the log to catch up", () => {
    const bytes = Buffer.alloc(65_536);
    log += bytes.toString("utf8", 0, readSync(pipe, bytes));
    return /"started"[^]*net1 is offline/.test(log);
  });
  fill();
  t.is(await Promise.race([site.daemon.stop(), sleep(10_000, "still running", { ref: false })]), 0);
});

test("a state directory that hangs holds up no failover, edit or stop, and is a problem", async (t) => {
  const { site } = await oneSite(t);
  await site.start();
  // Opening a FIFO for writing waits until it has a reader.
  execFileSync(
    "mkfifo",
    ["health", "sources"].map((name) => join(site.files.state, `${name}.json.new`)),
  );
  await site.wan("net1").dropSilently();
  await site.until("the other WAN is active", (status) => activeWan(status) === "net2");
  addSettings(site, { allowInput: [{ port: 2222 }] });
  await afterPass(site);
  t.regex(await site.pod.run("nft", "list", "ruleset"), /2222/);
  const { problems } = await site.until("it tells of it", hasProblem("state-unusable"));
  t.regex(problems.find(({ code }) => code === "state-unusable").message, /has waited over 2 s for the disk/);
  t.not(await Promise.race([site.daemon.stop(), sleep(15_000, "still running", { ref: false })]), "still running");
});
