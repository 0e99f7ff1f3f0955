import { Capture, wireRateKbps } from "../../deploy/lab/capture.ts";
import { pairArguments } from "../../deploy/lab/topology.ts";
import { runPairOnce } from "./pair-once.ts";
import { addSettings } from "./paths.ts";

/** Adds a slice, 10.NUMBER.0.0/16, to two sites that have not started. Resolves to its apps: the server's and the client's. */
export async function addSlice(lab, sites, name, number, flags) {
  const place = ["--subnet", `10.${number}.0.0/16`, "--port", String(31_000 + 10 * number)];
  await runPairOnce(lab, [...pairArguments(sites, name), ...place, ...flags]);
  return Promise.all(
    sites.map(async (site, index) => {
      const [net, device, host] = [
        `10.${number}.${16 * index}`,
        `app${number}`,
        await lab.host(`${site.name}-${name}`),
      ];
      await lab.link(
        { host: site.pod, device, addresses: [`${net}.1/24`] },
        { host, device: "eth0", addresses: [`${net}.10/24`] },
      );
      await host.ip(`route add default via ${net}.1`);
      addSettings(site, (settings) => (settings.lans = [...(settings.lans ?? []), device]));
      return { host, address: `${net}.10` };
    }),
  );
}

export function qosFlags(ceilingKbps, guaranteedKbps, priority = 0) {
  return ["--ceiling-kbps", ceilingKbps, "--guaranteed-kbps", guaranteedKbps, "--priority", priority].map(String);
}

/** The rates at which the site's provider gets each kind of its packets while `load` runs. `kinds` are tcpdump filters. */
export async function wireRatesKbps(uplink, kinds, load) {
  const { internet, providerDevice, address } = uplink;
  const captures = await Promise.all(
    kinds.map((kind) => Capture.start(internet, providerDevice, `src ${address} and ${kind}`, 64)),
  );
  await load();
  return Promise.all(captures.map(async (capture) => wireRateKbps(await capture.stop())));
}

/** Round trips of pings 20 ms apart, sorted. A lost one counts as endless. */
export async function roundTripsMs(from, to, count, tos = "0") {
  const ping = from.start(["ping", "-n", "-i", "0.02", "-W", "1", "-c", String(count), "-Q", tos, to]);
  await ping.ended;
  const times = [...ping.stdout.matchAll(/time=([\d.]+)/g)].map(([, ms]) => Number(ms));
  return [...times, ...Array(count - times.length).fill(Infinity)].sort((one, other) => one - other);
}

export function near(t, measured, expected) {
  t.log(`${Math.round(measured)} kbit/s against ${expected}`);
  t.true(Math.abs(measured / expected - 1) <= 0.05, `${measured} is more than 5 % from ${expected}`);
}
