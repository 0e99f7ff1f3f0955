// A modem whose rate can change, downloads and uploads that fill it, and a call that measures its delay.
import { readFileSync } from "node:fs";
import { parse } from "yaml";

/** Puts a delay and a modem with a long queue in each direction on a WAN. Returns a function that sets its rates. */
export async function addModem(uplink, roundTripMs, rates) {
  await uplink.delay(roundTripMs);
  // A modem's buffer has a size in bytes, so its delay grows when the line slows.
  const bufferBytes = (Math.max(...Object.values(rates)) * 300) / 8;
  const devices = { upload: `a${uplink.providerDevice}`, download: uplink.providerDevice };
  const setRates = async (next) => {
    for (const [direction, kbps] of Object.entries(next)) {
      const shape = `root handle 1: tbf rate ${kbps}kbit burst 5kb limit ${bufferBytes}`.split(" ");
      await uplink.internet.run("tc", "qdisc", "replace", "dev", devices[direction], ...shape);
    }
  };
  await setRates(rates);
  return setRates;
}

/** Gives a WAN these settings in the place of its rates, and keeps its others. */
export function setLine(site, device, line) {
  const settings = parse(readFileSync(site.files.settings, "utf8"));
  const rates = { uploadKbps: undefined, downloadKbps: undefined, adaptive: undefined };
  Object.assign(settings.wans[device], rates, line);
  site.configure(settings);
}

export function lineOf({ lines }, direction, device = "net1") {
  return lines.find((line) => line.device === device && line.direction === direction);
}

let nextPort = 7400;

const echoing = (address, port) => `const socket = require("dgram").createSocket("udp4");
  socket.on("message", (data, from) => socket.send(data, from.port, from.address)).bind(${port}, "${address}", () => console.log("listening"));`;

const calling = (address, port) => `const socket = require("dgram").createSocket("udp4");
  const now = () => performance.timeOrigin + performance.now();
  socket.on("message", (data) => console.log(data.readDoubleLE(), now() - data.readDoubleLE()));
  setInterval(() => { const data = Buffer.alloc(172); data.writeDoubleLE(now()); socket.send(data, ${port}, "${address}"); }, 20);`;

/** G.711's packets, echoed. `between` gives the sorted round trips of those sent between two times of `Date.now()`. */
export async function startCall(from, { host, address }) {
  const port = nextPort++;
  await host.start([process.execPath, "-e", echoing(address, port)]).prints(/listening/);
  const caller = from.start([process.execPath, "-e", calling(address, port)]);
  await caller.prints(/\d\n/);
  const between = (fromMs, toMs = Date.now()) =>
    [...caller.stdout.matchAll(/^(\S+) (\S+)\n/gm)]
      .filter(([, sentMs]) => sentMs >= fromMs && sentMs < toMs)
      .map(([, , roundTripMs]) => Number(roundTripMs))
      .sort((one, other) => one - other);
  return { between };
}

export function percentile(sorted, percent) {
  return sorted[Math.min(sorted.length - 1, Math.floor((sorted.length * percent) / 100))] ?? Infinity;
}

/**
 * Fills a line with cubic streams until it is stopped. `goodputKbps` gives the mean of what the receiver has reported
 * between two times of `Date.now()`, to within its reports of 250 ms.
 */
export async function startTransfer(from, { host, address }, direction, streams = 4) {
  const port = String(nextPort++);
  const reporting = ["--port", port, "--forceflush", "--interval", "0.25", "--format", "k"];
  const server = host.start(["iperf3", "--server", "--one-off", ...reporting]);
  await server.prints(/listening/);
  const options = ["--time", "3600", "--parallel", String(streams), "--congestion", "cubic", "--length", "8k"];
  const reverse = direction === "download" ? ["--reverse"] : [];
  const client = from.start(["iperf3", "--client", address, ...reporting, ...options, ...reverse]);
  const receiver = direction === "download" ? client : server;
  const report = new RegExp(
    `^\\[${streams > 1 ? "SUM" : " *\\d+"}\\] +([\\d.]+)-([\\d.]+) +sec.* ([\\d.]+) Kbits/sec`,
    "gm",
  );
  await receiver.prints(/Kbits\/sec/);
  const startMs = Date.now() - 250;
  return {
    goodputKbps(fromMs, toMs = Date.now()) {
      const spans = [...receiver.stdout.matchAll(report)]
        .map(([, begin, end, kbps]) => ({ beginMs: startMs + 1000 * begin, ms: 1000 * (end - begin), kbps }))
        .filter(({ beginMs, ms }) => beginMs >= fromMs && beginMs + ms <= toMs);
      const totalMs = spans.reduce((sum, { ms }) => sum + ms, 0);
      return totalMs > 0 ? spans.reduce((sum, { ms, kbps }) => sum + ms * kbps, 0) / totalMs : 0;
    },
    stop: () => Promise.all([client.stop("SIGKILL"), server.stop("SIGKILL")]),
  };
}
