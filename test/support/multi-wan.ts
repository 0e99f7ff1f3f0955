import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { writeWhole } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, oneSite, writeDocuments } from "./lab.ts";
import { addSettings } from "./paths.ts";

/** Tells each TCP client, and each UDP sender, the address that it is seen from. TCP then echoes. */
const mirror = `
  const plain = (address) => address.replace("::ffff:", "");
  for (const port of process.argv.slice(1).map(Number)) {
    require("net").createServer((socket) => socket.on("error", () => {}).write(plain(socket.remoteAddress) + "\\n") && socket.pipe(socket)).listen(port, "::", 1024);
    const udp = require("dgram").createSocket("udp4");
    udp.on("message", (_, from) => udp.send(from.address, from.port, from.address)).bind(port, "${beacon.ipv4}", () => console.log("listening")).on("error", () => console.log("listening"));
  }`;

export async function serveMirror(host, ...ports) {
  await host.start([process.execPath, "-e", mirror, ...ports.map(String)]).prints(/listening/);
}

const caller = `
  const calls = JSON.parse(require("fs").readFileSync(0, "utf8"));
  const call = ({ to = "${beacon.ipv4}", port = 80, from, sourcePort, udp, waitMs = 1500 }) => new Promise((resolve) => {
    const socket = udp ? require("dgram").createSocket("udp4") : require("net").connect({ host: to, port, localAddress: from, localPort: sourcePort });
    const timer = setTimeout(() => end("timeout"), waitMs);
    const end = (result) => { clearTimeout(timer); udp ? socket.close() : socket.destroy(); resolve(result); };
    socket.on(udp ? "message" : "data", (data) => end(data.toString().trim())).on("error", (error) => end(error.code));
    if (udp) socket.bind(sourcePort ?? 0, from, () => socket.connect(port, to, () => socket.send("?")));
  });
  (async () => { const results = []; for (const one of calls) results.push(await call(one)); console.log(JSON.stringify(results)); })();`;

/** Makes the calls one after another. Each gives the address that the mirror saw, an error's code, or "timeout". */
export async function callAll(host, calls) {
  return JSON.parse(await host.start([process.execPath, "-e", caller], { input: JSON.stringify(calls) }).succeeds());
}

/** A TCP connection to a mirror that sends a byte every 20 ms, and prints a dot for each that returns. */
export async function openFlow(host, port) {
  const script = `const socket = require("net").connect(${port}, "${beacon.ipv4}").setNoDelay();
    socket.pipe(process.stdout); socket.on("error", (error) => { console.log(error.code); process.exit(); });
    setInterval(() => socket.write("."), 20);`;
  const flow = host.start([process.execPath, "-e", script]);
  await flow.prints(/\n\./);
  return {
    seenAs: flow.stdout.split("\n")[0],
    broken: () => until("the flow to be reset", () => /ECONNRESET|EPIPE/.test(flow.stdout)),
    flows() {
      const { length } = flow.stdout;
      return until("the flow to carry more", () => flow.stdout.length > length + 10 && flow.stdout.endsWith("."));
    },
  };
}

/** The ids of the tracked connections to the mirrors that leave by a WAN. An id is new if its entry was made again. */
export async function connectionsOn(site, device) {
  const listing = await site.pod.run(
    "conntrack",
    "-L",
    "-p",
    "tcp",
    "--reply-dst",
    site.wan(device).address,
    "-o",
    "id",
  );
  return [...listing.matchAll(/ id=(\d+)/g)].map(([, id]) => id);
}

/** Cuts that follow each other closely are flaps, and the hold before each return would double. */
export function withoutFlapHold(site) {
  addSettings(site, ({ wans = {} }) => {
    for (const wan of Object.values(wans)) wan.track = { ...wan.track, flapHoldMs: 0 };
  });
}

export function uciInterface(name, more = "") {
  return `config interface '${name}'\n\toption enabled '1'\n\tlist track_ip '${beacon.ipv4}'\n\toption interval 0.1\n\toption timeout 0.5\n\toption down 2\n\toption up 2\n${more}\n`;
}

/** A running site with mirrors on the internet. `wansOf` gives the WAN that each call left by. */
export async function routingSite(t, { settings, mwan3 = "", resources = [], shape, prepare } = {}) {
  const built = await oneSite(t, shape);
  const { site, internet } = built;
  const apply = async (inputs) => {
    if (inputs.settings) site.configure(inputs.settings);
    if (inputs.mwan3 !== undefined) writeWhole(site.files.mwan3, inputs.mwan3);
    if (inputs.resources) writeDocuments(join(site.files.resources, "sdewan.yaml"), inputs.resources);
    if (site.daemon) await afterPass(site);
  };
  await Promise.all([
    apply({ settings, mwan3, resources }),
    serveMirror(internet, 80, 81, 82, 443, 8080),
    prepare?.(built),
  ]);
  await site.start();
  const nameOf = (seen) =>
    site.uplinks.find(({ address, ipv6 }) => seen === address || seen === ipv6.address)?.device ?? seen;
  const wansOf = async (calls, host = site.lan.host) => (await callAll(host, calls)).map(nameOf);
  const untilWans = (states) =>
    site
      .until(`its WANs are ${states}`, ({ wans }) => wans.map(({ state }) => state).join() === states)
      .then(() => afterPass(site));
  return { ...built, apply, wansOf, untilWans };
}
