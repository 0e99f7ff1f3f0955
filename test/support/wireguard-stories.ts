// What holds for the kernel's WireGuard and for wireguard-go alike. test/kernel and test/vm run it on theirs.
import { join } from "node:path";
import { Capture, wireRateKbps } from "../../deploy/lab/capture.ts";
import { slicegate } from "../../deploy/lab/cli.ts";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { pings, transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { flood, tcpFlow, udpFlow } from "./flows.ts";
import { newKeys, untilKeysChanged } from "./keys.ts";
import { untilCarriedBy, untilSettled } from "./paths.ts";
import { near } from "./slices.ts";
import { markerFlags, watchForClearText } from "./wire.ts";
import { wireGuard } from "./wireguard.ts";

export async function carriesBothWays(t, one, other) {
  t.true(await transfersWhole(one.app.host, other.app, 200_000));
  t.true(await transfersWhole(other.app.host, one.app, 200_000));
}

/** Cuts the first WAN of `cut` under a TCP connection, and waits until `site` has moved the slice and brought it back. */
export async function survivesCut(t, site, peer, cut = site) {
  const flow = await tcpFlow(site.app.host, peer.app);
  await cut.wan("net1").dropSilently();
  await untilCarriedBy(site, "net2");
  await flow.flows();
  await cut.wan("net1").restore();
  await untilCarriedBy(site, "net1");
  await flow.flows();
  t.like(await flow.stop(), { whole: true });
}

/** Gives `first` new keys and then `second`, under traffic. Resolves to those keys. */
export async function changesKeysWithNoLoss(t, lab, first, second) {
  const keys = await newKeys(lab, wireGuard);
  await untilSettled([first, second]);
  const flow = await udpFlow(first.app.host, second.app, { intervalMs: 5 });
  keys.giveTo(first);
  await first.until("it holds both sets", ({ gateways }) => gateways[0].oldKeysUntil);
  keys.giveTo(second);
  await untilKeysChanged(first, second);
  await untilSettled([first, second]);
  t.like(await flow.stop(), { lost: 0 });
  return keys;
}

/** Watches the site's ways out while `story` runs. Its function sends the marker into the slice, and says if that was answered. */
export async function leaksNothing(t, site, peer, story) {
  const watch = await watchForClearText(site);
  await untilPings(site.app.host, peer.app.address, ...markerFlags);
  await story(() => pings(site.app.host, peer.app.address, ...markerFlags));
  t.deepEqual(await watch.finish(), []);
}

export const qosFlags = ["--ceiling-kbps", "2000", "--dscp", "AF21"];

/** For sites that were paired with `qosFlags`. The packets fill WireGuard's 16-byte blocks, as its padding is not counted. */
export async function keepsCeilingAndDscp(t, site, peer) {
  const { internet, providerDevice, address } = site.wan("net1");
  const capture = await Capture.start(internet, providerDevice, `src ${address} and udp`, 64);
  await flood(site.app.host, peer.app, { seconds: 3, kbps: 4000, bytes: 1012 });
  const packets = await capture.stop();
  near(t, wireRateKbps(packets), 2000);
  t.deepEqual([...new Set(packets.map(({ dscp }) => dscp))], [18]);
}

/** Has `pair` change the type of the running sites' slice. */
export async function changesType(t, lab, sites, type) {
  await lab
    .start(slicegate("pair", "--slice", "red", "--out", join(lab.folder, "resources"), "--type", type))
    .succeeds();
  const isChanged = ({ gateways: [gateway] }) => gateway.type?.toLowerCase() === type && gateway.state === "up";
  await Promise.all(sites.map((site) => site.until(`it runs ${type}`, isChanged)));
  await untilPaired(...sites);
  await carriesBothWays(t, ...sites);
}
