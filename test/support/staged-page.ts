// The real page in a real browser, with answers that a test has staged. They begin as a real daemon's.
import { twoSites } from "./lab.ts";
import { openPage } from "./browser.ts";
import { addSettings, untilSettled } from "./paths.ts";
import { qosFlags } from "./slices.ts";

/** Copies of the status' gateway. `edit` gets each one with its number. */
export function withShops(status, count, edit = () => undefined) {
  const [gateway] = status.gateways;
  status.gateways = Array.from({ length: count }, (_, index) => {
    const peer = `supermarket-north-${index}`;
    const shop = { ...structuredClone(gateway), name: `red-${peer}`, peer };
    edit(shop, index);
    return shop;
  });
}

export function cutOff(gateway) {
  Object.assign(gateway, { state: "down", reason: "the peer does not answer probes" });
  gateway.peerSite.ageMs = 600_000;
  for (const path of gateway.paths)
    Object.assign(path, { state: "down", standing: "down", active: false, rttMs: undefined, trafficRttMs: undefined });
}

export function putOnBackup({ peerSite }) {
  Object.assign(peerSite, { activeWan: "net2", onBackup: true, metered: true });
  Object.assign(peerSite.wans[0], { state: "offline", active: false });
  Object.assign(peerSite.wans[1], { metered: true, active: true });
  peerSite.problems = [{ code: "wan-offline", severity: "warning", wan: "net1", count: 1 }];
}

/** A history of the last day, in which each round trip is 40 ms. */
function historyFor(query, { wans, gateways }, outages) {
  const [sinceMs, untilMs] = ["since", "until"].map((name) => Date.parse(query.get(name)));
  const startMs = Math.max(sinceMs, Date.now() - 86_400_000);
  const steps = query.get("points") === "0" ? 0 : 300;
  const flat = (value) => Array(steps).fill(value);
  const figures = {
    rttMs: flat(40),
    trafficRttMs: flat(40),
    lossPercent: flat(0),
    dropPercent: flat(0),
    sentKbps: flat(500),
    receivedKbps: flat(900),
  };
  const isAsked = ({ device, peer }) =>
    query
      .get("object")
      ?.split(",")
      .includes(device ?? peer) ?? true;
  return {
    time: new Date().toISOString(),
    recordedSince: new Date(Date.now() - 20 * 86_400_000).toISOString(),
    outages: outages.filter(
      (one) => isAsked(one) && Date.parse(one.start) <= untilMs && Date.parse(one.start) + one.durationMs >= sinceMs,
    ),
    omittedOutages: 0,
    events: [],
    seriesStart: new Date(startMs).toISOString(),
    stepMs: (untilMs - startMs) / 300,
    series: [...wans, ...gateways]
      .filter(isAsked)
      .map(({ name, namespace, device }) => ({ name, namespace, kind: device ? "wan" : "gateway", ...figures })),
  };
}

/** Answers the page's requests from `answers`, as it is at each request. */
export async function answerWith(page, answers) {
  await page.route("**/v1/status", (route) =>
    route.fulfill(answers.instead ?? { json: { ...answers.status, time: new Date().toISOString() } }),
  );
  await page.route("**/v1/events/stream", (route) => route.abort());
  await page.route("**/v1/history?*", (route) => {
    const { searchParams } = new URL(route.request().url());
    return route.fulfill(answers.history ?? { json: historyFor(searchParams, answers.status, answers.outages) });
  });
}

/**
 * Starts two sites, takes the client's status, in which net2 is called lte, and opens its page. `stage` loads the page
 * anew, with that status as `edit` leaves it. `answers` can be changed at any time.
 */
export async function stagedPage(t) {
  const { alpha, bravo } = await twoSites(t, qosFlags(20_000, 10_000));
  addSettings(bravo, ({ wans }) => (wans.net2.name = "lte"));
  await untilSettled([bravo]);
  const real = await bravo.until(
    "it has read its peer",
    ({ gateways, wans }) => gateways[0].peerSite.activeWan && wans[1].name === "lte",
  );
  // A probe that a busy machine has lost must not be part of every staged state.
  for (const path of real.gateways[0].paths) path.lossPercent = 0;
  for (const { tracker } of real.wans) tracker.quality = undefined;
  await alpha.daemon.stop();
  const { page, faults } = await openPage(t, bravo.pod, { hasTouch: true });
  const answers = { status: real, outages: [] };
  await answerWith(page, answers);
  const stage = async (edit = () => undefined, outages = []) => {
    Object.assign(answers, { status: structuredClone(real), outages, instead: undefined, history: undefined });
    edit(answers.status);
    await page.setViewportSize({ width: 1280, height: 900 });
    await page.reload();
    await page.locator("#site").waitFor();
  };
  return { page, faults, answers, stage };
}
