// How soon one site sees another's change of WAN, and how soon the page is drawn.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { getJson, relayRest } from "../../deploy/lab/rest-relay.ts";
import { Site, writeWhole } from "../../deploy/lab/site.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { gatewayOf, secretOf, sliceConfigOf } from "../../gateway/pair/resources.ts";
import { openPage } from "../support/browser.ts";
import { addSettings } from "../support/paths.ts";
import { answerWith, withShops } from "../support/staged-page.ts";
import { atMost, repeat } from "./figures.ts";
import { range } from "./scale/estate.ts";
import { keysOf } from "./scale/keys.ts";
import { engineFlags, layoutOf, peerCount, peersPerStandIn, startStandIn } from "./scale/many-peers.ts";
import { rounds } from "./scale/rounds.ts";
import { allUpAtMs } from "./scale/start.ts";

const most = { changeMs: 2000, drawMs: 1000 };
const faults = { "loss of carrier": "loseCarrier", "silent cut": "dropSilently" };

const hasLeftNet1 = ({ activeWan, wans }) => activeWan === "net2" && wans[0].state === "offline";

/** Cuts this close together are flaps, and the wait before each return would double. It has no part in any figure. */
function returnAtOnce(site) {
  addSettings(site, (settings) => {
    settings.paths = { returnAfterMs: 0 };
    for (const wan of Object.values(settings.wans)) wan.track.flapHoldMs = 0;
  });
}

/** From the cut itself, so the time that the shop takes to notice it counts too. */
async function* shopFigures(cloud, shop, cuts, where) {
  const untilSeen = (what, holds) =>
    until(what, async () => holds((await cloud.get("/v1/sites")).sites.find(({ name }) => name === shop.name)), 60_000);
  for (const [title, fault] of Object.entries(faults)) {
    const samples = await repeat(cuts, async () => {
      await shop.untilGatewaysUp();
      await untilSeen("the shop to be on net1", ({ activeWan, wans }) => activeWan === "net1" && wans[0].active);
      await sleep(500 + Math.random() * 500);
      const startMs = performance.now();
      await shop.wan("net1")[fault]();
      await untilSeen("the shop's change of WAN", hasLeftNet1);
      const tookMs = performance.now() - startMs;
      await shop.wan("net1").restore();
      return tookMs;
    });
    yield atMost(`a shop's ${title}, seen ${where}`, samples, "ms", most.changeMs);
  }
}

export async function* siteFigures(newLab) {
  const { alpha, bravo } = await buildTwoSites(await newLab());
  [alpha, bravo].forEach(returnAtOnce);
  await startSites(alpha, bravo);
  yield* shopFigures(alpha, bravo, rounds(10), "at its one peer");
}

/** Gives a site the files of its pairs, and an attachment that lies within its block. */
async function joinSlice(site, layout, peers, role) {
  await site.pod.ip("address flush dev net0", `address add ${site.addresses.slice}/24 dev net0`);
  const wan = { uploadKbps: 1_000_000, track: { targets: [beacon.ipv4] } };
  site.configure({ wans: { net1: wan, net2: wan } });
  returnAtOnce(site);
  const own = layout.sites.find(({ name }) => name === site.name);
  const ends = peers.flatMap(({ pair, keys }) => [gatewayOf(layout, pair, role), secretOf(layout, pair, role, keys)]);
  writeWhole(
    join(site.files.resources, "red.json"),
    JSON.stringify({ kind: "List", items: [sliceConfigOf(layout, own), ...ends] }),
  );
}

/** A cloud whose peers are one whole shop with two WANs, and stand-ins. */
async function buildChain(lab) {
  const internet = await buildInternet(lab);
  // This shop's block is where the lab puts its second site.
  const [cloud, shop] = await Promise.all(["cloud", "shop15"].map((name, index) => Site.build(internet, name, index)));
  const layout = layoutOf(cloud);
  const peers = await Promise.all(layout.pairs.map(async (pair) => ({ pair, keys: await keysOf(layout, pair) })));
  const others = peers.filter(({ pair }) => pair.client !== shop.name);
  await joinSlice(cloud, layout, peers, "Server");
  await joinSlice(
    shop,
    layout,
    peers.filter((peer) => !others.includes(peer)),
    "Client",
  );
  const daemon = await cloud.start(engineFlags);
  await shop.start(engineFlags);
  const standIns = await Promise.all(
    range(Math.ceil(others.length / peersPerStandIn)).map(async (index) => {
      const pod = await startStandIn(
        internet,
        layout,
        others.slice(index * peersPerStandIn, (index + 1) * peersPerStandIn),
        index,
      );
      return relayRest(pod, join(lab.folder, `rest${index}`));
    }),
  );
  await until("every gateway to be up", () => allUpAtMs(daemon, peerCount), 120_000);
  const isTold = ({ report, connected }) => connected && report === "told";
  await until("every site to have told", async () => (await cloud.get("/v1/sites")).sites.every(isTold), 60_000);
  return { cloud, shop, sockets: [...standIns, await shop.restSocket()] };
}

/** From the start of the navigation until a frame has been painted with all sites, the plots and the outages. */
async function drawMs(page) {
  await page.goto("about:blank");
  await page.goto("http://127.0.0.1:8700", { waitUntil: "commit" });
  return page.evaluate(`new Promise((resolve) => {
    const look = () => {
      const hasSites = document.querySelectorAll("#site-rows .name").length === ${peerCount};
      const hasHistory = /^(?!Reading|The history)./.test(document.querySelector("#outages")?.textContent ?? "");
      if (hasSites && hasHistory && document.querySelector("#gateway-latency canvas")) setTimeout(() => resolve(performance.now()));
      else requestAnimationFrame(look);
    };
    requestAnimationFrame(look);
  })`);
}

async function pageFigure(page, where) {
  const samples = await repeat(rounds(10), () => drawMs(page));
  return atMost(`the page with ${peerCount} sites, ${where}`, samples, "ms", most.drawMs);
}

/** Only the browser's part: a real daemon serves the page, and the answers are copies of its one peer. */
export async function* stagedPageFigures(newLab) {
  const { alpha, bravo } = await buildTwoSites(await newLab());
  await startSites(alpha, bravo);
  const status = await alpha.until("it has read its peer", ({ gateways }) => gateways[0].peerSite.activeWan);
  withShops(status, peerCount);
  await bravo.daemon.stop();
  const teardowns = [];
  const { page } = await openPage({ teardown: (end) => teardowns.push(end) }, alpha.pod);
  await answerWith(page, { status, outages: [] });
  yield await pageFigure(page, "staged");
  await Promise.all(teardowns.map((end) => end()));
}

export async function* manySiteFigures(newLab) {
  const { cloud, shop, sockets } = await buildChain(await newLab());
  const teardowns = [];
  const { page } = await openPage({ teardown: (end) => teardowns.push(end) }, cloud.pod);
  yield await pageFigure(page, "at their server");
  await Promise.all(teardowns.map((end) => end()));

  yield* shopFigures(cloud, shop, rounds(5), `among ${peerCount}`);

  // Every peer then calls for the record, while its standby path dials anew.
  const haveHeard = (state) => async (socket) =>
    (await getJson(socket, "/v1/status")).gateways.every(({ peerSite }) => peerSite.wans[1]?.state === state);
  const untilAllHear = (state) =>
    Promise.all(
      sockets.map((socket) => until(`net2 to be ${state} at every peer`, () => haveHeard(state)(socket), 180_000)),
    );
  const samples = await repeat(rounds(3), async () => {
    await untilAllHear("online");
    await until(
      "every path to be up",
      async () => (await cloud.status()).gateways.every(({ state }) => state === "up"),
      120_000,
    );
    const startMs = performance.now();
    await cloud.wan("net2").loseCarrier();
    await untilAllHear("offline");
    const tookMs = performance.now() - startMs;
    await cloud.wan("net2").restore();
    return tookMs;
  });
  yield atMost(`the cloud's loss of its standby WAN, seen at all ${peerCount}`, samples, "ms", most.changeMs);
}
