import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { stoppedSites } from "../support/lab.ts";
import { callAll, serveMirror } from "../support/multi-wan.ts";
import { pathsOf, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";

async function sitesWith(t, settings) {
  const sites = await stoppedSites(t);
  for (const site of [sites.alpha, sites.bravo]) site.configure(settings);
  await startSites(sites.alpha, sites.bravo);
  await untilSettled([sites.alpha, sites.bravo]);
  return sites;
}

/** The router goes on answering, and nothing passes it. */
const cutBeyond = (uplink) => uplink.refuse(`ip daddr != { ${uplink.nextHop}, ${uplink.address} }`);
const untilActive = (site, wan) => site.until(`${wan} is active`, (status) => activeWan(status) === wan);

async function afterRounds(site, count) {
  const first = (await site.status()).wans[0].tracker.turn;
  return site.until(`${count} more rounds have run`, ({ wans }) => wans[0].tracker.turn > first + count);
}

test("a client's WAN that is dead beyond its router loses new flows, and gets them back", async (t) => {
  const { bravo } = await sitesWith(t, {});
  await afterRounds(bravo, 10);
  await cutBeyond(bravo.wan("net1"));
  t.regex((await untilActive(bravo, "net2")).wans[0].reason, /a peer .* no longer answers by this one/);
  await bravo.wan("net1").refuse("");
  await untilActive(bravo, "net1");
});

test("a server's does too, and its client blames none of its own WANs", async (t) => {
  const { alpha, bravo } = await sitesWith(t, {});
  await cutBeyond(alpha.wan("net1"));
  t.regex((await untilActive(alpha, "net2")).wans[0].reason, /its paths are down/);
  t.notRegex(bravo.daemon.output, /net\d is offline/);
});

test("a WAN that has never led to the peer stays in use, though its traffic pauses", async (t) => {
  const { alpha, bravo, internet } = await stoppedSites(t);
  for (const site of [alpha, bravo]) site.configure({});
  await bravo.wan("net1").refuse(`ip daddr { ${alpha.uplinks.map(({ address }) => address).join()} }`);
  await Promise.all([serveMirror(internet, 80), alpha.start(), bravo.start()]);
  await bravo.until("its paths run by net2", (status) =>
    pathsOf(status).every(({ state, wan }) => `${state} ${wan}` === "up net2"),
  );
  await afterRounds(bravo, 5);
  const [{ address }] = bravo.uplinks;
  t.deepEqual(await callAll(bravo.lan.host, [{}]), [address]);
  await afterRounds(bravo, 25);
  t.notRegex(bravo.daemon.output, /net1 is offline/);
  t.deepEqual(await callAll(bravo.lan.host, [{}]), [address]);
});

test("paths that answer vouch for a WAN whose target limits pings", async (t) => {
  const wan = { track: { targets: beacon.ipv4 } };
  const { bravo } = await sitesWith(t, { wans: { net1: wan, net2: wan } });
  await bravo.wan("net1").refuse("icmp type echo-request limit rate over 1/second burst 1 packets");
  const status = await afterRounds(bravo, 20);
  t.notRegex(bravo.daemon.output, /net1 is offline/);
  t.is(pathsOf(status)[0].wan, "net1");
});
