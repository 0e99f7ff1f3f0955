// What must not end a WireGuard tunnel that works. These mostly wait, so they run at the same time.
import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import test from "ava";
import { startSites } from "../../deploy/lab/topology.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { udpFlow } from "../support/flows.ts";
import { afterPass, hasProblem } from "../support/lab.ts";
import { addSettings, pathsOf, untilSettled, watchForFailovers } from "../support/paths.ts";
import { besideStock, stoppedWireGuardSites } from "../support/wireguard.ts";

test("a daemon that runs out of descriptors keeps its WireGuard tunnels", async (t) => {
  const { alpha, bravo } = await stoppedWireGuardSites(t);
  await startSites(alpha, bravo);
  await untilSettled([alpha, bravo]);
  const limitFiles = (soft) => execFileSync("prlimit", ["--pid", String(bravo.daemon.pid), `--nofile=${soft}:`]);
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  limitFiles(3);
  // This stretch is the subject: each tunnel is read every second.
  await sleep(3000);
  limitFiles(1024);
  await bravo.until("it tells of it", hasProblem("descriptors-exhausted"));
  await flow.flows();
  t.like(await flow.stop(), { lost: 0 });
});

test("an edit while wg cannot be run ends no tunnel, and applies once it can", async (t) => {
  const { alpha, bravo } = await stoppedWireGuardSites(t);
  addSettings(alpha, { slices: { red: { share: [{ subnet: "192.168.10.0/24" }] } } });
  await startSites(alpha, bravo);
  await untilSettled([alpha, bravo]);
  const atDaemon = (command) =>
    bravo.pod.run("nsenter", `--mount=/proc/${bravo.daemon.pid}/ns/mnt`, "sh", "-ec", `${command} ${wg}`);
  const wg = (await bravo.pod.run("sh", "-c", "command -v wg")).trim();
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  await atDaemon("mount --bind /dev/null");
  addSettings(bravo, { slices: { red: { routes: { alpha: ["192.168.10.0/24"] } } } });
  await bravo.daemon.prints(/wg cannot be run/);
  await afterPass(bravo);
  t.false(await pings(bravo.app.host, alpha.lan.address));
  await atDaemon("umount");
  await untilPings(bravo.app.host, alpha.lan.address);
  t.like(await flow.stop(), { lost: 0 });
});

test("a metered WireGuard path that is seldom probed stays up", async (t) => {
  const { alpha, bravo } = await stoppedWireGuardSites(t);
  for (const site of [alpha, bravo])
    addSettings(site, (settings) => {
      settings.wans.net2.metered = true;
      settings.paths = { meteredIntervalMs: 600_000 };
    });
  await startSites(alpha, bravo);
  await untilSettled([alpha, bravo]);
  const failures = await watchForFailovers(alpha, bravo);
  // This stretch is the subject: longer than a server waits for a silent client.
  await sleep(90_000);
  t.deepEqual(await failures(), []);
});

test("a server follows a stock client that dials its other WAN from the same port", async (t) => {
  const { site, stock } = await besideStock(t, "Server");
  t.like(pathsOf(await site.status()), [{ wan: "net1" }]);
  stock.spec.remoteGatewayConfig.nodeIps = [site.wan("net2").address];
  await stock.restart();
  const status = await site.until("its path is on the other WAN", (now) => {
    const [{ wan, state }] = pathsOf(now);
    return wan === "net2" && state === "up";
  });
  t.is(status.gateways[0].state, "up");
});
