import { setTimeout as sleep } from "node:timers/promises";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { activeWan, Site } from "../../deploy/lab/site.ts";
import { udpFlow } from "../support/flows.ts";
import { afterPass } from "../support/lab.ts";
import { atMost, repeat } from "./figures.ts";

const cuts = 20;

async function gapMs(site, internet, fault) {
  const flow = await udpFlow(site.lan.host, { host: internet, address: beacon.ipv4 }, { intervalMs: 1, lingerMs: 0 });
  await sleep(Math.random() * 200);
  await site.wan("net1")[fault]();
  // Asking the daemon while it fails over would take processor time from it.
  await sleep(fault === "loseCarrier" ? 300 : 1300);
  await site.until("net2 is active", (status) => activeWan(status) === "net2");
  await flow.flows();
  const { longestGapMs } = await flow.stop();
  await site.wan("net1").restore();
  await site.until("net1 is active", (status) => activeWan(status) === "net1");
  return longestGapMs;
}

export async function* failoverFigures(newLab) {
  const internet = await buildInternet(await newLab());
  const site = await Site.build(internet, "alpha", 0);
  await site.start();
  const rules = Array.from({ length: 1000 }, (_, index) => ({
    protocol: "tcp",
    destinationPort: 10_000 + index,
    sticky: index % 10 === 0,
    policy: "spare",
  }));
  const many = { rules, policies: { spare: { members: [{ wan: "net1" }, { wan: "net2", metric: 2 }] } } };
  const cases = [
    ["gap, silent loss, defaults", "dropSilently", {}, {}, 1200],
    ["gap, silent loss, 25 ms interval and 50 ms timeout", "dropSilently", { intervalMs: 25, timeoutMs: 50 }, {}, 200],
    ["gap, loss of carrier", "loseCarrier", {}, {}, 50],
    ["gap, loss of carrier, 1,000 rules", "loseCarrier", {}, many, 50],
  ];
  for (const [title, fault, timers, more, targetMs] of cases) {
    // Cuts this close together are flaps, and the hold before each return would double. It has no part in any gap.
    const wan = { track: { targets: beacon.ipv4, flapHoldMs: 0, ...timers } };
    site.configure({ wans: { net1: wan, net2: wan }, ...more });
    await afterPass(site);
    yield atMost(title, await repeat(cuts, () => gapMs(site, internet, fault)), "ms", targetMs);
  }
}
