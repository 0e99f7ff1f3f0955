// What the demo shows. Every figure is measured as it runs, and a step throws if its figure is wrong.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { parse } from "yaml";
import { Call } from "../lab/call.ts";
import { Capture, median, wireRateKbps } from "../lab/capture.ts";
import { beacon } from "../lab/internet.ts";
import { activeWan, type Site } from "../lab/site.ts";
import { untilPaired, type TwoSites } from "../lab/topology.ts";
import { connect, pingMs, PingStream, saturateKbps, serve, transfersWhole } from "../lab/traffic.ts";
import { until } from "../lab/until.ts";

const ceilingKbps = 20_000;
const dscp = { name: "AF41", value: 34 };
export const qosFlags = ["--ceiling-kbps", String(ceilingKbps), "--guaranteed-kbps", "10000", "--dscp", dscp.name];

export interface Step {
  title: string;
  show(sites: TwoSites, say: (text: string) => void): Promise<void>;
}

function expect(holds: boolean, failure: string): asserts holds {
  if (!holds) throw new Error(failure);
}

function megabits(kbps: number): string {
  return `${(kbps / 1000).toFixed(2)} Mbit/s`;
}

function addSettings(site: Site, more: object): void {
  site.configure({ ...(parse(readFileSync(site.files.settings, "utf8")) as object), ...more });
}

/** Asks the site's daemon for a name's address, from the site's app. Rejects if there is none. */
async function lookUp({ app, addresses }: Site, name: string): Promise<string> {
  const script = `dns.setServers(["${addresses.slice}"]); dns.promises.resolve4("${name}").then(([first]) => console.log(first))`;
  return (await app.host.run(process.execPath, "--eval", script)).trim();
}

/** Sends below the guarantee, above it and against the ceiling in turn, until the lab closes. */
export async function keepTrafficFlowing({ alpha, bravo }: TwoSites): Promise<void> {
  const port = 5301;
  await alpha.app.host.start(["iperf3", "-s", "-p", String(port), "-i", "0", "--forceflush"]).prints(/listening/);
  // If the path fails, iperf3 waits as long as TCP does. `--foreground` keeps `timeout` in the process group that the
  // lab kills.
  const send = `timeout --foreground -s KILL 15 iperf3 -c ${alpha.app.address} -p ${port} -t 8 -l 16K -C cubic -b $rate`;
  const loop = `while :; do for rate in 6M 14M 0 3M; do ${send} >/dev/null 2>&1 || sleep 1; done; done`;
  bravo.app.host.start(["sh", "-c", loop]);
}

export const steps: Step[] = [
  {
    title: "slicegate status, at bravo",
    async show({ bravo }, say) {
      say((await bravo.cli("status").succeeds()).trimEnd());
    },
  },
  {
    title: "Traffic over the slice",
    async show({ alpha, bravo }, say) {
      const roundTripMs = await pingMs(bravo.app.host, alpha.app.address);
      expect(roundTripMs !== undefined, "the app at alpha did not answer a ping");
      say(`ping ${bravo.app.address} -> ${alpha.app.address}: ${roundTripMs} ms`);
      expect(await transfersWhole(bravo.app.host, alpha.app), "a TCP transfer did not arrive whole");
      say("2 MB over TCP arrived with the right checksum");
    },
  },
  {
    title: "A call by name",
    async show({ alpha, bravo }, say) {
      const name = "orders.retail.svc.slice.local";
      const to = `${alpha.lan.address}:8080`;
      await serve(alpha.lan.host, 8080, "echo 3 open orders");
      addSettings(bravo, { dns: { interfaces: ["net0"] } });
      addSettings(alpha, { slices: { red: { expose: [{ name: "orders.retail", port: 80, to }] } } });
      say(`alpha exposes ${to}, on its LAN, as orders.retail`);
      const address = await until(`bravo to answer for ${name}`, () => lookUp(bravo, name));
      say(`the app at bravo looks up ${name}: ${address}`);
      const answer = await connect(bravo.app.host, address, 80);
      expect(answer !== undefined, `${name} did not answer on port 80`);
      say(`it calls port 80, and gets "${answer}"`);
    },
  },
  {
    title: `The ceiling of ${ceilingKbps / 1000} Mbit/s, under four TCP streams`,
    async show({ internet, alpha, bravo }, say) {
      const wan = bravo.wan("net1");
      const capture = await Capture.start(internet, wan.providerDevice, `udp and src ${wan.address}`, 64);
      const load = saturateKbps(bravo.app.host, alpha.app, 5);
      const sample = async (): Promise<number[]> => {
        const samples: number[] = [];
        for (let count = 0; count < 7; count++) {
          await sleep(400);
          samples.push((await pingMs(bravo.app.host, alpha.app.address)) ?? Infinity);
        }
        return samples;
      };
      const [goodputKbps, roundTripsMs] = await Promise.all([load, sample()]);
      const rateKbps = wireRateKbps(await capture.stop());
      say(
        `on the wire: ${megabits(rateKbps)}; goodput: ${megabits(goodputKbps)}; ping meanwhile: ${median(roundTripsMs)} ms`,
      );
      expect(Math.abs(rateKbps / ceilingKbps - 1) <= 0.05, "the wire rate is more than 5 % from the ceiling");
    },
  },
  {
    title: "DSCP on the wire",
    async show({ internet, alpha, bravo }, say) {
      const wan = bravo.wan("net1");
      const capture = await Capture.start(internet, wan.providerDevice, "udp");
      await bravo.app.host.run("ping", "-c", "20", "-i", "0.01", alpha.app.address);
      const packets = await capture.stop();
      for (const [direction, end] of [
        ["bravo -> alpha", "source"],
        ["alpha -> bravo", "destination"],
      ] as const) {
        const seen = packets.filter((packet) => packet[end] === wan.address);
        const marked = seen.filter((packet) => packet.dscp === dscp.value);
        say(`${direction}: ${marked.length} of ${seen.length} tunnel packets carry ${dscp.name}`);
        expect(seen.length > 0 && marked.length === seen.length, `not all packets carry ${dscp.name}`);
      }
    },
  },
  {
    title: "A silent cut of bravo's first WAN, and its return",
    async show({ alpha, bravo }, say) {
      const streams = {
        "LAN to internet": new PingStream(bravo.lan.host, beacon.ipv4),
        "over the slice": new PingStream(bravo.app.host, alpha.app.address),
      };
      const allFlow = (): Promise<unknown> => Promise.all(Object.values(streams).map((stream) => stream.flows()));
      await allFlow();
      await bravo.wan("net1").dropSilently();
      await bravo.until("net2 is active", (status) => activeWan(status) === "net2");
      await allFlow();
      for (const [name, stream] of Object.entries(streams)) {
        say(`${name}: traffic stopped for ${Math.round((await stream.stop()).longestGapMs)} ms, and now takes net2`);
      }
      await bravo.wan("net1").restore();
      const restoredMs = performance.now();
      await bravo.until("net1 is active", (status) => activeWan(status) === "net1");
      say(`net1 is in use again ${Math.round(performance.now() - restoredMs)} ms after its repair`);
      await bravo.untilGatewaysUp();
    },
  },
  {
    title: "Two calls through another cut, one of them with multipath: duplicate",
    async show({ alpha, bravo }, say) {
      const ports = { failover: 9000, duplicate: 10_000 };
      const calls = { name: "calls", protocol: "udp", destinationPort: "10000:20000", multipath: "duplicate" };
      addSettings(bravo, { slices: { red: { classes: [calls] } } });
      say("bravo gets a class for UDP ports 10000 to 20000, and both daemons start again with --engine builtin");
      await Promise.all([alpha, bravo].map(async ({ daemon }) => daemon?.stop()));
      for (const site of [alpha, bravo]) await site.start(["--engine", "builtin"]);
      await untilPaired(alpha, bravo);
      const fallback = (await bravo.status()).gateways[0]?.paths[0]?.fallback;
      if (fallback) {
        say(`this step cannot run here: ${fallback}`);
        return;
      }
      const [plain, doubled] = await Promise.all([
        Call.start(bravo.app.host, alpha.app, ports.failover),
        Call.start(bravo.app.host, alpha.app, ports.duplicate),
      ]);
      await alpha.until("it copies the replies", ({ gateways }) => gateways[0]?.paths[1]?.copies);
      await bravo.wan("net1").dropSilently();
      await bravo.until("its slice is on net2", ({ gateways }) => gateways[0]?.paths[1]?.active);
      await Promise.all([plain.flows(), doubled.flows()]);
      const [failover, duplicate] = await Promise.all([plain.stop(), doubled.stop()]);
      for (const [mode, { sent, lost, longestGapMs }] of Object.entries({ failover, duplicate }))
        say(`${mode}: ${lost} of ${sent} packets lost, and the longest gap was ${Math.round(longestGapMs)} ms`);
      expect(duplicate.lost === 0 && duplicate.repeated === 0, "the duplicated call lost a packet, or got one twice");
      await bravo.wan("net1").restore();
      await bravo.untilGatewaysUp();
    },
  },
];
