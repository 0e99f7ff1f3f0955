import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../deploy/lab/until.ts";
import { installOnPlainCni, killActive, untilPair } from "../support/pod-pair.ts";
import { buildPodSite, gatewayPod, memberAddress } from "../support/pod-site.ts";
import { atMost } from "./figures.ts";

const runs = 5;

/** The longest wait between two replies to pings, from before the change until replies have come for a second. */
async function gapMs(from, change) {
  const ping = from.start(["ping", "-n", "-D", "-i", "0.02", "-c", "6000", memberAddress]);
  const replies = () => [...ping.stdout.matchAll(/\[([\d.]+)\] \d+ bytes from/g)].map(([, time]) => time * 1000);
  await ping.prints(/bytes from/);
  await change();
  const { length } = replies();
  await until("replies to come again", () => replies().length > length + 50, 60_000);
  await ping.stop();
  return Math.max(...replies().map((timeMs, index, all) => timeMs - (all[index - 1] ?? timeMs)));
}

export async function* podFigures(newLab) {
  let cluster;
  try {
    const site = await buildPodSite(await newLab(), (made) => (cluster = made));
    const values = { ...site.twoWans, cluster: "alpha", hub: { secret: "kubeslice-hub" } };
    await Promise.all([site.startApp("member", [{ name: "red" }]), site.install(values)]);
    let pod = await cluster.untilPod(gatewayPod);
    const [restarts, replacements] = [[], []];
    const measure = async (change) => {
      await site.bravo.untilGatewaysUp();
      await sleep(1000 + Math.random() * 1000);
      return gapMs(site.bravo.app.host, change);
    };
    // In turns, as the kubelet holds back a container's second restart for 10 s.
    for (let run = 0; run < runs; run++) {
      restarts.push(await measure(() => site.restartDaemon(pod)));
      replacements.push(await measure(async () => (pod = await site.replace(pod, { ...values, podLabels: { run } }))));
    }
    yield atMost("a slice's gap, the daemon's container restarted", restarts, "ms");
    yield atMost("a slice's gap, the pod replaced by helm upgrade", replacements, "ms");
  } finally {
    await cluster?.close();
  }
}

export async function* killFigures(site, reach) {
  const kills = [];
  while (kills.length < Number(process.env.BENCH_ROUNDS ?? 10)) {
    const pair = await untilPair(site.api);
    await site.bravo.untilGatewaysUp();
    await sleep(1000 + Math.random() * 1000);
    kills.push(await killActive(site, pair, reach));
    // The kubelet would hold back this container's next restart for ever longer.
    await site.api.kubectl("delete", "pod", pair.active.metadata.name);
  }
  const samples = (take) => [kills.map(take), "ms"];
  yield atMost("a killed active pod on a plain CNI: the gap in calls", ...samples(({ gapMs }) => gapMs));
  yield atMost("from the kill to the successor's label", ...samples(({ labelMs }) => labelMs));
  yield atMost("the Service's own update", ...samples(({ serviceMs }) => serviceMs));
  yield atMost("the gap without that update", ...samples(({ gapMs, serviceMs }) => gapMs - serviceMs), 1000);
}

export async function* podPairFigures(newLab) {
  let cluster;
  try {
    const site = await buildPodSite(await newLab(), (made) => (cluster = made));
    const { reach } = await installOnPlainCni(site);
    yield* killFigures(site, reach);
  } finally {
    await cluster?.close();
  }
}
