// Traffic that runs while a test does something to the network, and then tells how it fared.
import { until } from "../../deploy/lab/until.ts";

let nextPort = 7200;

/** `to` may have a `port`, and a `dialled` address and port that lead to it. */
async function startFlow(from, to, serverScript, clientScript) {
  const own = [to.address, to.port ?? nextPort++];
  const run = (host, place, script) =>
    host.start([process.execPath, "-e", `const [address, port] = ${JSON.stringify(place)};${script}`]);
  const server = run(to.host, own, serverScript);
  await server.prints(/listening/);
  const client = run(from, to.dialled ?? own, clientScript);
  const lines = () => client.stdout.split("\n").slice(0, -1);
  const flow = {
    /** Resolves once more has been echoed. */
    flows(deadlineMs) {
      const { length } = lines();
      return until(
        "the flow to carry more",
        () => {
          if (lines().length > length + 1) return true;
          throw new Error(client.output.slice(-300));
        },
        deadlineMs,
      );
    },
    async stop() {
      await client.stop("SIGINT");
      await server.stop();
      return JSON.parse(lines().at(-1));
    },
  };
  await flow.flows();
  return flow;
}

/** One TCP connection that sends 4 kB at each interval, and has it echoed. `stop` gives `{ whole }`: every byte came back. */
export function tcpFlow(from, to, { intervalMs = 10 } = {}) {
  return startFlow(
    from,
    to,
    `require("net").createServer((socket) => socket.on("error", () => {}).pipe(socket)).listen(port, () => console.log("listening"));`,
    `const { createHash, randomBytes } = require("crypto");
    const [sent, echoed] = [createHash("sha256"), createHash("sha256")];
    const socket = require("net").connect(port, address).setNoDelay();
    let [bytes, toldMs, error] = [0, 0];
    const pump = setInterval(() => { if (socket.writableLength > 0) return; const data = randomBytes(4000); sent.update(data); socket.write(data); }, ${intervalMs});
    socket.on("data", (data) => { echoed.update(data); bytes += data.length; if (Date.now() - toldMs > 50) console.log((toldMs = Date.now())); });
    socket.on("error", ({ code }) => (error = code));
    socket.on("close", () => { console.log(JSON.stringify({ whole: !error && sent.digest("hex") === echoed.digest("hex"), bytes, error })); process.exit(); });
    process.on("SIGINT", () => { clearInterval(pump); socket.end(); setTimeout(() => socket.destroy({ code: "timeout" }), 20000); });`,
  );
}

/**
 * Numbered datagrams, echoed. Ping would slow down while replies are missing, and cannot count the last ones lost.
 * `stop` gives `{ sent, lost, repeated, longestGapMs }`. It waits `lingerMs` for the last echoes, or by default 0.5 s and
 * then 1 s more if one is missing.
 */
export function udpFlow(from, to, { intervalMs = 2, lingerMs, bytes = 0 } = {}) {
  const open = `const socket = require("dgram").createSocket({ type: "udp4", recvBufferSize: 1 << 22 }).on("error", () => {});`;
  return startFlow(
    from,
    to,
    `${open} socket.on("message", (data, from) => socket.send(data, from.port, from.address)).bind(port, address, () => console.log("listening"));`,
    `${open} let [sent, echoed, lastMs, longestGapMs] = [0, 0, 0, 0];
    const seen = new Set();
    socket.on("message", (data) => {
      seen.add(Number(data));
      const nowMs = performance.now();
      if (lastMs) longestGapMs = Math.max(longestGapMs, nowMs - lastMs);
      lastMs = nowMs;
      if (++echoed % 25 === 0) console.log(echoed);
    });
    const pump = setInterval(() => socket.send(String(sent++).padEnd(${bytes}), port, address), ${intervalMs});
    process.on("SIGINT", () => {
      clearInterval(pump);
      const report = () => { console.log(JSON.stringify({ sent, lost: sent - seen.size, repeated: echoed - seen.size, longestGapMs })); process.exit(); };
      setTimeout(() => setTimeout(report, seen.size < sent ? ${lingerMs === undefined ? 1000 : 0} : 0), ${lingerMs ?? 500});
    });`,
  );
}

/** Sends datagrams at a rate, or with 0 as fast as it can, whatever becomes of them. Returns the goodput in kbit/s. */
export async function blastKbps(from, to, { seconds, kbps, bytes = 1200, tos = 0 }) {
  const port = String(nextPort++);
  const sink = to.host.start(["iperf3", "--server", "--one-off", "--forceflush", "--port", port]);
  await sink.prints(/listening/);
  const options = { port, time: seconds, bitrate: `${kbps}k`, length: bytes, tos };
  const flags = Object.entries(options).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const { error, end } = JSON.parse(await from.run("iperf3", "--client", to.address, "--udp", "--json", ...flags));
  if (error) throw new Error(`iperf3: ${error}`);
  return end.sum_received.bits_per_second / 1000;
}

/** For a way that may be full already: `blastKbps` opens with one datagram, and fails if that is lost. */
export function flood(from, to, { seconds, kbps, bytes, port = 9 }) {
  const script = `const [socket, data, startMs] = [require("dgram").createSocket("udp4"), Buffer.alloc(${bytes}), performance.now()];
    let sent = 0;
    setInterval(() => { for (; sent < ((performance.now() - startMs) * ${kbps}) / 8 / ${bytes}; sent++) socket.send(data, ${port}, "${to.address}"); }, 1);
    setTimeout(process.exit, ${seconds * 1000});`;
  return from.run(process.execPath, "-e", script);
}
