import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../../deploy/lab/capture.ts";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { saturateKbps, untilPings } from "../../deploy/lab/traffic.ts";
import { udpFlow } from "../support/flows.ts";
import { loadPeer, setTunnels, siteId, siteLan, startPeer, tunnelTo, untilTunnel } from "../support/ipsec-peers.ts";
import { StockStrongswan } from "../support/stock-strongswan.ts";
import { atMost, repeat } from "./figures.ts";

const rounds = Number(process.env.BENCH_ROUNDS ?? 9);
const seconds = 3;

async function siteAndPeer(lab) {
  const internet = await buildInternet(lab);
  const [site, peer] = await Promise.all([Site.build(internet, "alpha", 0), startPeer(internet, "office", 0)]);
  return { site, peer };
}

/** The WANs have no stated rate, so nothing is shaped. */
async function ourPair(lab, connection = {}) {
  const { site, peer } = await siteAndPeer(lab);
  // Cuts this close together are flaps, and the hold before each return would double.
  const wan = { track: { targets: beacon.ipv4, flapHoldMs: 0 } };
  site.configure({ wans: { net1: wan, net2: wan } });
  setTunnels(site, tunnelTo(peer));
  await loadPeer(peer, { connection });
  await site.start();
  await untilPings(site.lan.host, peer.lan.address);
  return { site, peer };
}

/** The baseline: the same hosts and links, with stock strongSwan in the daemon's place. */
async function stockPair(lab) {
  const { site, peer } = await siteAndPeer(lab);
  await site.pod.ip(`route replace default via ${site.wan("net1").nextHop}`);
  await site.pod.sysctl({ "net/ipv4/ip_forward": 1 });
  const own = { swan: await StockStrongswan.start(site.pod), id: siteId, key: peer.key, subnet: siteLan };
  const connection = { remote_addrs: peer.address, remote: { auth: "psk", id: peer.id } };
  await Promise.all([loadPeer(peer), loadPeer(own, { connection, child: { remote_ts: peer.subnet } })]);
  await own.swan.initiate("lan");
  await untilPings(site.lan.host, peer.lan.address);
  return { site, peer };
}

export async function* ipsecRateFigures(newLab) {
  const pairs = [await ourPair(await newLab()), await stockPair(await newLab({ beside: true }))];
  const { esp } = (await pairs[0].site.status()).ipsec;
  for (const direction of ["sent", "received"]) {
    const measure = ({ site, peer }) =>
      direction === "sent"
        ? saturateKbps(site.lan.host, peer.lan, seconds)
        : saturateKbps(peer.lan.host, site.lan, seconds);
    const samples = await repeat(rounds, async () => [await measure(pairs[0]), await measure(pairs[1])]);
    const [ours, stock] = [0, 1].map((side) => Math.round(median(samples.map((sample) => sample[side])) / 1000));
    const ratio = median(samples.map(([one, other]) => one / other));
    yield {
      title: `IPsec, ESP in ${esp}, TCP ${direction}`,
      measured: `${ours} Mbit/s, stock ${stock}: ${ratio.toFixed(2)}`,
      target: "at least 0.9",
      met: ratio >= 0.9,
    };
  }
}

/** The longest gaps in a flow when the first WAN is cut, and when it returns. */
async function gapsMs({ site, peer }) {
  const gapMs = async (change, wan) => {
    const flow = await udpFlow(site.lan.host, peer.lan, { intervalMs: 2, lingerMs: 0 });
    await sleep(Math.random() * 200);
    await change();
    await untilTunnel(site, peer, { state: "up", wan });
    await flow.flows();
    await sleep(300);
    return (await flow.stop()).longestGapMs;
  };
  const first = site.wan("net1");
  return [await gapMs(() => first.dropSilently(), "net2"), await gapMs(() => first.restore(), "net1")];
}

export async function* ipsecCutFigures(newLab) {
  for (const [title, mobike] of [
    ["with MOBIKE", "yes"],
    ["without MOBIKE", "no"],
  ]) {
    const pair = await ourPair(await newLab(), { mobike });
    const samples = await repeat(rounds, () => gapsMs(pair));
    yield atMost(
      `IPsec gap, silent cut, ${title}`,
      samples.map(([cut]) => cut),
      "ms",
      3000,
    );
    yield atMost(
      `IPsec gap, return, ${title}`,
      samples.map(([, back]) => back),
      "ms",
    );
  }
}
