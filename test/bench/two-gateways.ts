// BENCH_ROUNDS sets the rounds, and BENCH_MINUTES the length of the run under load.
import { availableParallelism } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { buildTwoSites } from "../../deploy/lab/topology.ts";
import { Twins } from "../../deploy/lab/twins.ts";
import { addSettings } from "../support/paths.ts";
import { startTraffic, untilRole, untilSteady, upstreamPeer } from "../support/twins.ts";
import { atMost, repeat } from "./figures.ts";

const rounds = Number(process.env.BENCH_ROUNDS ?? 10);
const udp = { intervalMs: 2, lingerMs: 100 };

async function buildWorld(lab, at) {
  const { internet, alpha, bravo } = await buildTwoSites(lab);
  const [site, peer] = at === "server" ? [alpha, bravo] : [bravo, alpha];
  // This only shortens the wait between two rounds.
  for (const one of [site, peer]) addSettings(one, { paths: { returnAfterMs: 300 } });
  return { lab, internet, site, peer, twins: await Twins.build(site) };
}

/** Runs traffic for over a second, does something to the active gateway, and gives what became of the traffic. */
async function round(world, settle, disturb) {
  const active = await settle();
  const traffic = await startTraffic(world, udp);
  await sleep(1000 + 50 * Math.random());
  const undo = await disturb(active);
  await untilRole(world.twins.otherThan(active), "active");
  await traffic.flows();
  const result = await traffic.stop();
  await undo?.();
  return result;
}

const dieSilently =
  ({ twins }) =>
  async (active) => {
    await twins.cutSilently(active);
    return () => twins.restore();
  };

const stop = async (active) => {
  await active.daemon.stop();
  return () => active.start();
};

const handOver = async (active) => void (await active.cli("handover").succeeds());

function* figuresOf(title, results, mostMs = {}) {
  const gaps = (flow) => results.map((one) => one[flow].longestGapMs);
  const ended = results.flatMap(({ lanTcp, sliceTcp }) => [lanTcp, sliceTcp]).filter(({ whole }) => !whole).length;
  const lost = results.reduce((sum, { lanUdp, sliceUdp }) => sum + lanUdp.lost + sliceUdp.lost, 0);
  yield atMost(`${title}: LAN`, gaps("lanUdp"), "ms", mostMs.lan);
  yield atMost(`${title}: slice`, gaps("sliceUdp"), "ms", mostMs.slice);
  const measured = `${ended} of ${2 * results.length}; ${lost} datagrams lost in all`;
  yield { title: `${title}: connections that ended`, measured, target: "none", met: ended === 0 };
}

export async function* takeoverFigures(newLab) {
  for (const at of ["server", "client"]) {
    const world = await buildWorld(await newLab(), at);
    await Promise.all([world.twins.start(), world.peer.start()]);
    const settle = () => untilSteady(world);
    const deaths = await repeat(rounds, () => round(world, settle, dieSilently(world)));
    yield* figuresOf(`silent death at a ${at}`, deaths, { lan: 500, slice: 1000 });
    let count = 0;
    const planned = await repeat(rounds, () => round(world, settle, count++ % 2 === 0 ? handOver : stop));
    yield* figuresOf(`handover or SIGTERM at a ${at}`, planned, { lan: 50, slice: 50 });
  }
}

export async function* upstreamTakeoverFigures(newLab) {
  for (const at of ["server", "client"]) {
    const built = await buildWorld(await newLab(), at);
    const world = { ...built, ...(await upstreamPeer(built)) };
    const settle = () => world.twins.untilSettled();
    const title = `at a ${at}, upstream peer`;
    yield* figuresOf(`silent death ${title}`, await repeat(rounds, () => round(world, settle, dieSilently(world))));
    yield* figuresOf(`handover ${title}`, await repeat(rounds, () => round(world, settle, handOver)));
  }
}

export async function* falseTakeoverFigures(newLab) {
  const minutes = Number(process.env.BENCH_MINUTES ?? 30);
  const world = await buildWorld(await newLab(), "server");
  await Promise.all([world.twins.start(), world.peer.start()]);
  await untilSteady(world);
  const read = () => Promise.all(world.twins.gateways.map((gateway) => gateway.status()));
  const before = await read();
  const load = ["sh", "-c", "while :; do :; done"];
  for (let core = 0; core < availableParallelism(); core++) world.lab.start(load);
  await sleep(minutes * 60_000);
  const after = await read();
  const takeovers = after.reduce((sum, { ha }, place) => sum + ha.takeovers - before[place].ha.takeovers, 0);
  const cpu = after.map(
    ({ process: now }, place) => (now.cpuSeconds - before[place].process.cpuSeconds) / minutes / 0.6,
  );
  yield {
    title: `takeovers in ${minutes} minutes with all cores busy`,
    measured: `${takeovers}`,
    target: "none",
    met: takeovers === 0,
  };
  const each = after.map(
    ({ process: now }, place) => `${cpu[place].toFixed(1)} %, ${(now.residentBytes / 2 ** 20).toFixed(0)} MiB`,
  );
  yield { title: "idle daemon, the active one and the standby", measured: each.join("; ") };
}
