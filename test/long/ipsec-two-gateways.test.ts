import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../deploy/lab/capture.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { Twins } from "../../deploy/lab/twins.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import {
  answering,
  charonOf,
  loadPeer,
  setTunnels,
  siteLan,
  siteWithPeers,
  tunnelTo,
  untilTunnel,
  withoutCharon,
} from "../support/ipsec-peers.ts";
import test from "../support/serial.ts";
import { StockStrongswan } from "../support/stock-strongswan.ts";

const handOver = (gateway) => gateway.cli("handover", "--state-dir", gateway.files.state).succeeds();

/** Each takes the role from the active gateway, and may return what brings that one back. */
const takeovers = {
  "a handover": (active) => handOver(active).then(() => undefined),
  SIGTERM: (active) => active.daemon.stop().then(() => () => active.start()),
  SIGKILL: (active) => active.daemon.stop("SIGKILL").then(() => () => active.start()),
  "a cut": (active, twins) => twins.cut(active).then(() => () => twins.restore()),
};

for (const ownAddresses of [true, false])
  for (const siteDials of [true, false]) {
    const title = `the ${siteDials ? "site" : "peer"} dials, with${ownAddresses ? "" : "out"} addresses of their own`;
    test(`of two gateways the active one has the tunnel, and a connection outlives each takeover: ${title}`, async (t) => {
      const { site, peers, dialling } = await siteWithPeers(t, "office");
      const [office] = peers;
      // With strongSwan's defaults, a peer that dials takes 165 s to give up the SA of a gateway that died in silence.
      await office.swan.charon.stop();
      office.swan = await StockStrongswan.start(office.host, { retransmit_timeout: 1, retransmit_tries: 2 });
      const twins = await Twins.build(site, { ownAddresses });
      setTunnels(site, tunnelTo(office, siteDials ? {} : answering(office)));
      await twins.start();
      // MOBIKE's messages to the LAN addresses are encrypted.
      const inner = `(net ${siteLan} or net ${office.subnet}) and not udp port 4500`;
      const wire = await Capture.start(site.wan("net1").internet, site.wan("net1").providerDevice, inner);
      const redialling = { start_action: "start", close_action: "start", dpd_action: "restart" };
      const connection = { ...dialling, dpd_delay: "2s", keyingtries: 0 };
      await loadPeer(office, { connection, child: siteDials ? {} : redialling });
      await untilPings(site.lan.host, office.lan.address);
      const bulk = await tcpFlow(site.lan.host, office.lan);

      for (const [cause, takeOver] of Object.entries(takeovers)) {
        const active = await twins.untilSettled();
        const standby = twins.otherThan(active);
        await untilTunnel(standby, office, { state: "standby" });
        await until("the standby to have no strongSwan", () => charonOf(standby) === undefined);
        const flow = await udpFlow(site.lan.host, office.lan, { intervalMs: 10, lingerMs: 0 });
        const bringBack = await takeOver(active, twins);
        await untilTunnel(standby, office, { state: "up" }, 60_000);
        await Promise.all([flow.flows(), bulk.flows(60_000)]);
        await bringBack?.();
        await twins.untilSettled();
        await office.swan.untilSas("one SA, from the shared address", (sas) => {
          return sas.length === 1 && sas[0].peer === dialling.remote_addrs;
        });
        await flow.flows();
        t.log(`${cause}: a gap of ${Math.round((await flow.stop()).longestGapMs)} ms`);
      }
      t.like(await bulk.stop(), { whole: true });
      t.deepEqual(await wire.packets, []);
    });
  }

test("a standby that lacks a tunnel or strongSwan is not ready, so a handover is refused", async (t) => {
  const { site, peers } = await siteWithPeers(t, "office");
  const [office] = peers;
  const twins = await Twins.build(site);
  const [first, second] = twins.gateways;
  const { wrapper, install } = await withoutCharon(second);
  setTunnels(site, tunnelTo(office));
  const untilLacks = (pattern) =>
    first.until(String(pattern), ({ problems }) =>
      problems.some(({ code, message }) => code === "ha-no-standby" && pattern.test(message)),
    );
  const own = { files: { resources: join(second.folder, "own-resources") } };
  mkdirSync(own.files.resources);
  await Promise.all([first.start(), loadPeer(office)]);
  second.launch(["--resources", own.files.resources], wrapper);
  await untilLacks(/it lacks IpsecSite\/office/);
  setTunnels(own, tunnelTo(office));
  await untilLacks(/charon-systemd is not installed/);
  await t.throwsAsync(handOver(first), { message: /not ready/ });
  await install();
  await twins.untilSettled();
  await handOver(first);
  await untilTunnel(second, office, { state: "up" });
});
