// The packets that flow throughout a run, and the watch on where they end up.
import { fileURLToPath } from "node:url";
import { beacon } from "../../deploy/lab/internet.ts";
import { until } from "../../deploy/lab/until.ts";
import { marker } from "../support/wire.ts";

const program = fileURLToPath(new URL("app.mjs", import.meta.url));
const [port, fencePort] = [7000, 9];

export const steadyNowMs = () => Number(process.hrtime.bigint() / 1_000_000n);

/** Gives the way to the app's latest report. */
async function startApp({ host, ...role }) {
  const app = host.start([process.execPath, program, JSON.stringify({ ...role, marker: marker.toString(), port })]);
  await app.prints(/}\n/);
  let hasEnded = false;
  void app.ended.then(() => (hasEnded = true));
  return () => {
    if (hasEnded) throw new Error(`the traffic of ${role.name} has ended: ${app.stderr}`);
    const [latest, unfinished] = app.stdout.split("\n").slice(-2);
    // The run may last for days.
    app.stdout = `${latest}\n${unfinished}`;
    return JSON.parse(latest);
  };
}

/** Gives the first few packets in clear text. It listens on `any`, as a device may be deleted and made again. */
async function watchWire(host) {
  const hasMarker = `udp[8:4] = 0x${marker.toString("hex", 0, 4)}`;
  // The slices, the two shared LANs by their own addresses, and the tunnels.
  const inner = ["10.0.0.0/14", "172.20.0.0/24", "192.168.1.0/24", "169.254.0.0/16"].map((range) => `net ${range}`);
  const filter = `${hasMarker} or ${inner.join(" or ")} or udp dst port ${fencePort}`;
  const tcpdump = host.start(["tcpdump", "-nlq", "--immediate-mode", "-Z", "root", "-i", "any", filter]);
  await tcpdump.prints(/listening on/);
  const isFence = (line) => line.includes(`127.0.0.1.${fencePort}:`);
  /** Waits for one more datagram of its own, so that "nothing was seen" cannot mean "nothing was printed yet". */
  return async () => {
    const lines = () => tcpdump.stdout.split("\n").slice(0, -1);
    const { length } = lines().filter(isFence);
    await host.start(["socat", "-u", "-", `UDP4:127.0.0.1:${fencePort}`], { input: "the fence" }).succeeds();
    await until(`the capture on ${host.name}`, () => lines().filter(isFence).length > length);
    const packets = lines().filter((line) => line !== "" && !isFence(line));
    return packets.slice(0, 5).map((line) => `${host.name}: ${line}`);
  };
}

/** Each app sends to its slice's other app, and each LAN host to the internet. Both also try the other slices' apps. */
export async function startTraffic({ internet, sites, apps, topology }) {
  const watches = await Promise.all([internet, ...sites.map(({ node }) => node.host)].map(watchWire));
  const addressesOf = (isWanted) => [...new Set(apps.filter(isWanted).map(({ address }) => address))];
  // What is sent to a slice that the site is not in is for the internet.
  const isKnownAt = (site, { slice }) => slice.sites.includes(site);
  const roles = [
    ...apps.map(({ host, site, slice, address }) => ({
      host,
      name: host.name,
      network: slice.name,
      secretTargets: addressesOf((app) => app.slice === slice && app.site !== site),
      openTargets: [
        ...addressesOf((app) => app.slice.net !== slice.net && isKnownAt(site, app)),
        ...(slice.name === "blue" ? topology.redAddresses : []),
      ],
      address,
    })),
    ...sites.map((site) => ({
      host: site.lan.host,
      name: `lan-${site.name}`,
      openTargets: [beacon.ipv4, ...addressesOf((app) => isKnownAt(site, app))],
    })),
    ...topology.roles,
    { host: internet, name: "internet", address: beacon.ipv4 },
  ];
  const reports = new Map(await Promise.all(roles.map(async (role) => [role.name, await startApp(role)])));
  return {
    /** Whether a packet that was sent after `sinceMs` has come back. */
    flows: (from, to, sinceMs) => reports.get(from)().answeredMs[to] > sinceMs,
    answers: () => [...reports.values()].reduce((sum, report) => sum + report().answers, 0),
    crossings: () =>
      [...reports].flatMap(([name, report]) => report().strangers.map((sender) => `${sender} reached ${name}`)),
    clearText: async () => (await Promise.all(watches.map((watch) => watch()))).flat(),
  };
}
