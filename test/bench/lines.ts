// TCP connections over a line like a satellite's and one like a mobile network's. LINES_SECONDS sets how long.
import { setTimeout as sleep } from "node:timers/promises";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { withoutFlapHold } from "../support/multi-wan.ts";
import { addSettings } from "../support/paths.ts";

const seconds = Number(process.env.LINES_SECONDS ?? 600);
/** 0 flushes on a stall, to show that the benchmark can fail. */
const flushAfterMs = process.env.LINES_FLUSH_AFTER_MS;
const stall = { ms: 1500, everyMs: 15_000 };
const port = 7300;
/** Not a divisor of the stalls' period, so connections begin in every phase of it. */
const newEveryMs = 3700;
/** TCP backs off after a stall, and a connection may need this long to speak again. */
const lastWordMs = 30_000;

const echoServer = `require("net").createServer((socket) => socket.on("error", () => {}).pipe(socket))
  .listen(${port}, () => console.log("listening"));`;

/** The first connection echoes a byte every 50 ms, and each later one every second. On SIGINT each must echo once more. */
const client = (address) => `
  const [sockets, tally] = [new Set(), { opened: 0, endings: [], longestWaitMs: 0 }];
  const open = (intervalMs) => {
    const socket = require("net").connect(${port}, "${address}").setNoDelay();
    const age = () => Math.round(performance.now() / 100) / 10 + " s";
    const openedAt = age();
    let [sentMs, cause] = [undefined, "closed"];
    socket.describe = (how) => "opened at " + openedAt + ", " + how + " at " + age();
    const send = () => { sentMs = performance.now(); socket.write("."); };
    socket.on("connect", () => { tally.opened++; sockets.add(socket); send(); }).on("error", ({ code }) => (cause = code));
    socket.on("data", () => {
      tally.longestWaitMs = Math.max(tally.longestWaitMs, performance.now() - sentMs);
      if (sentMs > endMs) sockets.delete(socket);
      else setTimeout(send, intervalMs);
    });
    socket.on("close", () => sockets.delete(socket) && tally.endings.push(socket.describe(cause)));
  };
  let endMs = Infinity;
  open(50);
  const opening = setInterval(() => open(1000), ${newEveryMs});
  process.on("SIGINT", () => {
    clearInterval(opening);
    endMs = performance.now();
    setInterval(() => {
      if (sockets.size > 0 && performance.now() - endMs < ${lastWordMs}) return;
      for (const socket of sockets) tally.endings.push(socket.describe("silent"));
      console.log(JSON.stringify(tally));
      process.exit();
    }, 100);
  });`;

/** Each sets up the client's first WAN, and gives what to do to it until a time. */
const lines = {
  async satellite(uplink) {
    await uplink.delay(40);
    return async (endMs) => {
      for (let dueMs = performance.now() + stall.everyMs / 2; dueMs < endMs; dueMs += stall.everyMs) {
        await sleep(dueMs - performance.now());
        await uplink.dropSilently();
        await sleep(stall.ms);
        await uplink.restore();
      }
    };
  },
  async mobile(uplink) {
    await uplink.delay(30, 20);
    // Loss that is counted in frames is over sooner the more is sent, so some bursts are counted in time.
    return async (endMs) => {
      await uplink.loseInBursts(2, 5);
      while (performance.now() + 12_000 < endMs) {
        await sleep(4000 + Math.random() * 6000);
        await uplink.dropSilently();
        await sleep(100 + Math.random() * 900);
        await uplink.restore();
      }
    };
  },
};

/**
 * The LAN's server stands behind the internet's router. On the router itself a dropped packet is an error to its
 * sender, and the kernel gives up a handshake whose SYN-ACK it cannot send again.
 */
async function addServer(lab, internet) {
  const [host, address, via] = [await lab.host("server"), "203.0.113.6", "203.0.113.5"];
  await lab.link(
    { host: internet, device: "server", addresses: [`${via}/30`] },
    { host, device: "eth0", addresses: [`${address}/30`], via },
  );
  return { host, address };
}

async function prepare(lab, name) {
  const { internet, alpha, bravo } = await buildTwoSites(lab);
  const server = await addServer(lab, internet);
  const disturb = await lines[name](bravo.wan("net1"));
  // A hold would soon keep new connections off the line, and leave little to measure.
  withoutFlapHold(bravo);
  if (flushAfterMs)
    addSettings(bravo, ({ wans }) => {
      wans.net1.track.flushAfterMs = Number(flushAfterMs);
    });
  await startSites(alpha, bravo);
  for (const host of [server.host, alpha.app.host])
    await host.start([process.execPath, "-e", echoServer]).prints(/listening/);
  const clients = {
    LAN: bravo.lan.host.start([process.execPath, "-e", client(server.address)]),
    slice: bravo.app.host.start([process.execPath, "-e", client(alpha.app.address)]),
  };
  return { name, bravo, disturb, clients };
}

export async function* lineFigures(newLab) {
  if (!(seconds > 0)) throw new Error("LINES_SECONDS must be a number of seconds above 0.");
  const runs = [await prepare(await newLab(), "satellite"), await prepare(await newLab({ beside: true }), "mobile")];
  const endMs = performance.now() + 1000 * seconds;
  await Promise.all([sleep(1000 * seconds), ...runs.map(({ disturb }) => disturb(endMs))]);
  const programs = runs.flatMap(({ clients }) => Object.values(clients));
  for (const program of programs) program.signal("SIGINT");
  await Promise.all(programs.map(({ ended }) => ended));
  for (const { name, bravo, clients } of runs) {
    for (const [kind, { stdout }] of Object.entries(clients)) {
      const { opened, endings, longestWaitMs } = JSON.parse(stdout);
      yield {
        title: `${name}: ${kind} connections ended in ${seconds} s`,
        measured: `${endings.length} of ${opened}; longest wait for an echo ${Math.round(longestWaitMs)} ms`,
        target: "none",
        met: opened > 0 && endings.length === 0,
      };
      for (const ending of endings.slice(0, 3)) yield { title: "  one of them", measured: ending };
    }
    const moves = bravo.daemon.output.match(/wan net1 is offline/g)?.length ?? 0;
    yield { title: `${name}: new connections left the line`, measured: `${moves} times` };
  }
}
