// The slower stories with stock WireGuard. They mostly wait for the protocol's timers, so they run at the same time.
import { setTimeout as sleep } from "node:timers/promises";
import test from "ava";
import { pings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { newKeys } from "../support/keys.ts";
import { besideStock, keysIn, wireGuard } from "../support/wireguard.ts";
import { leaksNothing, survivesCut } from "../support/wireguard-stories.ts";

const slowMs = 60_000;

for (const role of ["Server", "Client"])
  test(`as the ${role.toLowerCase()} of stock WireGuard, it lives through a rekey, a cut, restarts and new keys`, async (t) => {
    const { lab, site, peer, stock } = await besideStock(t, role);
    await leaksNothing(t, site, peer, async (reaches) => {
      const datagrams = await udpFlow(site.app.host, peer.app, { intervalMs: 10 });
      const handshake = await stock.lastHandshake();
      const hasRekeyed = () => sleep(1000).then(async () => (await stock.lastHandshake()) > handshake);
      await until("WireGuard's own rekey, after two minutes", hasRekeyed, 150_000);
      await datagrams.flows();
      t.like(await datagrams.stop(), { lost: 0 });

      if (role === "Client") await survivesCut(t, site, peer);
      const flow = await tcpFlow(site.app.host, peer.app);
      // A stock client knows one address, so its server can only wait for that WAN.
      if (role === "Server") {
        await site.wan("net1").dropSilently();
        await site.until("it is down", ({ gateways }) => gateways[0].state === "down");
        await site.wan("net1").restore();
        await flow.flows(slowMs);
      }
      await stock.restart();
      await flow.flows(slowMs);

      const keys = await newKeys(lab, wireGuard);
      keys.giveTo(site);
      await site.until("it holds both sets", ({ gateways }) => gateways[0].oldKeysUntil);
      await flow.flows();
      await stock.restart(keysIn(peer, keys.secretOf(peer)));
      await site.until(
        "it has only the new keys",
        ({ gateways: [{ state, oldKeysUntil }] }) => state === "up" && !oldKeysUntil,
        slowMs,
      );
      await flow.flows(slowMs);
      t.like(await flow.stop(), { whole: true });

      // A stock client makes a new handshake when its packets have had no answer for 15 s.
      await site.daemon.stop();
      await site.start();
      await until("the slice to work again", () => pings(peer.app.host, site.app.address), slowMs);

      await stock.restart(keysIn(peer, (await newKeys(lab, wireGuard)).secretOf(peer)));
      await site.until("it is down", ({ gateways }) => gateways[0].state === "down");
      t.deepEqual(
        [await reaches(), await pings(peer.app.host, site.app.address), await stock.lastHandshake()],
        [false, false, 0],
      );
    });
  });
