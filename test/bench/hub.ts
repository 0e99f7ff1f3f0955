import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../deploy/lab/until.ts";
import { buildHub, namespaceObject, reportOf } from "../support/hub.ts";
import { tunnelsOf } from "../support/lab.ts";
import { withoutFlapHold } from "../support/multi-wan.ts";
import { atMost } from "./figures.ts";

const runs = 10;

const figure = (title, samples) => atMost(title, samples, "ms", 2000);

export async function* hubFigures(newLab) {
  const { api, sites, objects, gateway, secret, config, hubFlags, localFlags } = await buildHub(await newLab());
  const [alpha, bravo] = sites;
  const names = ["red-alpha-bravo", "red-bravo-alpha"];
  await api.create(
    ...objects.filter(({ kind }) => kind === "WorkerSliceConfig"),
    namespaceObject("shop", { "kubeslice.io/slice": "red" }),
  );
  withoutFlapHold(alpha);
  await alpha.start([...hubFlags, ...localFlags]);
  await bravo.start(hubFlags);

  const pairing = [];
  for (let run = 0; run < runs; run++) {
    for (const name of run > 0 ? names : []) await Promise.all([api.delete(gateway(name)), api.delete(secret(name))]);
    await until("the tunnels to end", () => sites.every(({ daemon }) => tunnelsOf(daemon).length === 0));
    // The server's Secret comes last, so that choosing and publishing its ports is part of the time.
    await api.create(...names.map(gateway), secret(names[1]));
    await sleep(1000 + Math.random() * 500);
    const ping = bravo.app.host.start(["ping", "-n", "-D", "-i", "0.01", "-c", "3000", alpha.app.address]);
    const startMs = Date.now();
    await api.create(secret(names[0]));
    await ping.prints(/bytes from/);
    pairing.push(Number(/\[([\d.]+)\] \d+ bytes from/.exec(ping.stdout)[1]) * 1000 - startMs);
    await ping.stop();
  }
  yield figure("last resource to first packet", pairing);

  const timed = async (change, object, holds) => {
    await sleep(Math.random() * 1000);
    const startMs = performance.now();
    await change();
    await api.until("the hub to show it", object, holds);
    return performance.now() - startMs;
  };
  const stateIs = (state) => (found) => reportOf(found).state === state;
  const cuts = [];
  while (cuts.length < runs) {
    await api.until("the gateway to be up", gateway(names[1]), stateIs("up"));
    cuts.push(await timed(() => alpha.wan("net1").dropSilently(), gateway(names[1]), stateIs("degraded")));
    await alpha.wan("net1").restore();
  }
  yield figure("silent cut of a path to the hub showing it", cuts);

  const pod = {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name: "web", namespace: "shop" },
    spec: { containers: [{ name: "c", image: "none" }] },
    status: { phase: "Running" },
  };
  await api.create(pod);
  const moves = [];
  for (let run = 0; run < runs; run++) {
    const address = `10.1.0.${10 + run}`;
    const move = () => api.patch(pod, { metadata: { labels: { "kubeslice.io/nsmIP": address } } });
    moves.push(await timed(move, config("red-alpha"), ({ status }) => status.connectedAppPods[0].nsmIp === address));
  }
  yield figure("a pod's new address to the hub showing it", moves);
}
