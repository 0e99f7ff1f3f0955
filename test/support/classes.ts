import { Capture } from "../../deploy/lab/capture.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass } from "./lab.ts";
import { addSettings, pathsOf } from "./paths.ts";

/** Gives the slice red these options at each site, and waits until a daemon that runs has them. */
export async function setMultipath(sites, options) {
  for (const site of sites)
    addSettings(site, (settings) => {
      const red = { ...settings.slices?.red, multipath: undefined, classes: undefined, ...options };
      settings.slices = { ...settings.slices, red };
    });
  await Promise.all(sites.filter(({ daemon }) => daemon).map(afterPass));
}

/** Waits until each site's first gateway sends a class, or its other traffic, as `shares` says: percent by path id. */
export function untilShared(sites, shares, name) {
  const sharesOf = ({ gateways }) =>
    gateways[0].traffic?.find((one) => one.class === name)?.paths.map(({ id, percent }) => `${id}:${percent}`);
  return Promise.all(
    sites.map((site) => site.until(`it sends ${shares}`, (status) => sharesOf(status)?.join() === shares)),
  );
}

/**
 * Many flows of echoed datagrams to one port, each from a port of its own. `stop` gives `{ lost, longestGapMs }`, with a
 * figure for each flow's source port under `lost`.
 */
export async function manyFlows(from, to, port, { count = 32, intervalMs = 20, tos = 0, bytes = 8 } = {}) {
  const server = to.host.start([
    process.execPath,
    "-e",
    `const socket = require("dgram").createSocket({ type: "udp4", recvBufferSize: 1 << 22 }).on("error", () => {});
    socket.on("message", (data, from) => socket.send(data, from.port, from.address)).bind(${port}, "${to.address}", () => console.log("listening"));`,
  ]);
  await server.prints(/listening/);
  const client = from.start([
    "python3",
    "-uc",
    `import json, select, signal, socket, time
flows = {}
for index in range(${count}):
    one = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    one.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, ${tos})
    one.bind(("", 40000 + index))
    flows[one] = {"port": 40000 + index, "lost": 0, "heard": None}
end, due, gap, rounds = None, time.monotonic(), 0, 0
signal.signal(signal.SIGINT, lambda *_: globals().update(end=time.monotonic() + 0.5))
while not end or time.monotonic() < end:
    if not end and time.monotonic() >= due:
        due, rounds = time.monotonic() + ${intervalMs / 1000}, rounds + 1
        for one, flow in flows.items():
            one.sendto(bytes(${bytes}), ("${to.address}", ${port}))
            flow["lost"] += 1
        if rounds % 5 == 0: print("round")
    for one in select.select(list(flows), [], [], 0.005)[0]:
        one.recv(9000)
        flow, now = flows[one], time.monotonic()
        gap = max(gap, now - (flow["heard"] or now))
        flow.update(lost=flow["lost"] - 1, heard=now)
print(json.dumps({"lost": {flow["port"]: flow["lost"] for flow in flows.values()}, "longestGapMs": gap * 1000}))`,
  ]);
  const flows = {
    /** Resolves once every flow has sent ten more. */
    async sends() {
      const { length } = client.stdout;
      await until("the flows to send more", () => client.stdout.length >= length + 3 * "round\n".length);
    },
    async stop() {
      await client.stop("SIGINT");
      await server.stop();
      return JSON.parse(client.stdout.trim().split("\n").at(-1));
    },
  };
  await flows.sends();
  return flows;
}

export function totalLost({ lost }) {
  return Object.values(lost).reduce((sum, count) => sum + count, 0);
}

/**
 * Watches the tunnel devices of a site's first gateway while `flows` send to or from `port`. Returns, for each path, the sorted client ports
 * of the flows that the site sent there.
 */
export async function flowsByPath(site, port, flows) {
  const { gateways } = await site.status();
  const isClient = flows.client === site;
  const filter = `udp ${isClient ? "dst" : "src"} port ${port}`;
  const captures = await Promise.all(
    pathsOf({ gateways }).map(({ device }) => Capture.start(site.pod, device, filter, 64)),
  );
  await flows.sends();
  const seen = await Promise.all(captures.map((capture) => capture.stop()));
  return seen.map((packets) => [...new Set(packets.map(({ bytes }) => bytes.readUInt16BE(isClient ? 20 : 22)))].sort());
}
