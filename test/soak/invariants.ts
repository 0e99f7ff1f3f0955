// Each check gives what is wrong, as sentences.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../deploy/lab/until.ts";
import { driftOf } from "../support/kernel-state.ts";
import { steadyNowMs } from "./traffic.ts";

/** Several of an app's packets. */
const windowMs = 250;

/** Since the run began. */
export async function leaks({ traffic }) {
  const clearText = (await traffic.clearText()).map((packet) => `clear text on ${packet}`);
  return [...clearText, ...traffic.crossings().map((crossing) => `across slices: ${crossing}`)];
}

const hasUplink = ({ uplinks, faults }) => faults.deadWans.size < uplinks.length;

const isRunning = ({ faults }) => !faults.isStopped && !faults.hasNoInputs;

function disagreement(subject, verdicts) {
  if (new Set(Object.values(verdicts)).size === 1) return [];
  const said = Object.entries(verdicts).map(([source, works]) => `${works ? "up" : "down"} by ${source}`);
  return [`${subject} is ${said.join(", ")}`];
}

function wanDisagreements(site, { wans, gateways }, flows) {
  const isAlive = (device) => !site.faults.deadWans.has(device);
  const upPaths = gateways.flatMap(({ paths }) => paths).filter(({ state }) => state === "up");
  return [
    ...disagreement(`${site.name}'s way out`, {
      "its status": wans.some(({ active, state }) => active && state === "online"),
      "the wire": flows(`lan-${site.name}`, "internet"),
      "the faults": hasUplink(site),
    }),
    ...site.uplinks.flatMap(({ device }) =>
      disagreement(`${site.name}'s ${device}`, {
        // A WAN that is held after a flap is known to work, and may wait a minute for its traffic.
        "its status": wans.some((wan) => wan.device === device && (wan.state === "online" || wan.flapping?.isHeld)),
        "the faults": isAlive(device),
      }),
    ),
    ...upPaths.flatMap(({ device, wan }) =>
      isAlive(wan) ? [] : `${site.name} says that ${device} is up on dead ${wan}`,
    ),
  ];
}

function sliceDisagreements(site, { gateways }, flows, { name, sites }) {
  const peer = sites.find((end) => end !== site);
  const { paths = [] } = gateways.find(({ slice }) => slice === name) ?? {};
  return disagreement(`${name} at ${site.name}`, {
    "its status": paths.some(({ active, state }) => active && state === "up"),
    "the wire": flows(`${name}-${site.name}`, `${name}-${peer.name}`),
    "the faults": sites.every((end) => hasUplink(end) && isRunning(end) && !end.faults.removedSlices.has(name)),
  });
}

/** Each running daemon's status, the wire, and what the standing faults allow must all say the same. */
export async function disagreements({ sites, slices, traffic }) {
  const sinceMs = steadyNowMs();
  const running = sites.filter(isRunning);
  const [statuses] = await Promise.all([Promise.all(running.map((site) => site.status())), sleep(windowMs)]);
  const flows = (from, to) => traffic.flows(from, to, sinceMs);
  return running.flatMap((site, place) => [
    ...wanDisagreements(site, statuses[place], flows),
    ...slices
      .filter((slice) => slice.sites.includes(site))
      .flatMap((slice) => sliceDisagreements(site, statuses[place], flows, slice)),
  ]);
}

/** With every fault undone, nothing may be left of them. */
export async function aftermath({ sites, topology, traffic }, { mayBeDamped = false } = {}) {
  const sinceMs = steadyNowMs() - 4 * windowMs;
  const holdsOldKeys = ({ oldKeysUntil, paths }) =>
    oldKeysUntil && !(mayBeDamped && paths.some(({ standing }) => standing === "returning"));
  const ofSite = async (site) => {
    const [{ gateways, problems }, { inSync }] = await Promise.all([site.status(), site.get("/v1/plan")]);
    return [
      ...(inSync ? [] : ["the kernel does not hold the plan"]),
      ...gateways.flatMap(({ name, state, reason }) => (state === "up" ? [] : `${name} is ${state}: ${reason}`)),
      ...gateways.filter(holdsOldKeys).map(({ name }) => `${name} has old keys`),
      ...problems
        .filter(({ code, message }) => !isOfThePast(code, message) && !isOfTheEdits(code, message))
        .map(({ message }) => message),
    ].map((sentence) => `${site.name}: ${sentence}`);
  };
  const found = (await Promise.all(sites.map(ofSite))).flat();
  const stopped = topology.flows.filter(([from, to]) => !traffic.flows(from, to, sinceMs));
  return [...found, ...stopped.map(([from, to]) => `${from} does not reach ${to}`)];
}

/** Warnings that stay for a while after their cause has gone. */
function isOfThePast(code, message) {
  return ["path-poor", "wan-degraded", "wan-flapping"].includes(code) || /was damaged/.test(message);
}

/** The edits choose metrics and modes freely, on either engine, and are not undone. */
function isOfTheEdits(code, message) {
  return code === "multipath-unavailable" && /metric|--engine builtin|stock OpenVPN|built-in engine/.test(message);
}

/** Waits for a check to find nothing, and gives what it still finds at the deadline. */
export async function lasting(check, deadlineMs) {
  let found = [];
  const isClear = async () => (found = await check().catch(({ message }) => [message])).length === 0;
  await until("the check", isClear, deadlineMs).catch(() => undefined);
  return found;
}

/** What each site holds against what a fresh start gives. It ends the traffic's guards, so it comes last. */
export async function drift({ sites }) {
  const found = [];
  for (const site of sites) {
    site.volume.copyOut();
    found.push(
      ...(await driftOf(site, { anyPath: true })).map((line) => `${site.name} differs from a fresh start: ${line}`),
    );
  }
  return found;
}
