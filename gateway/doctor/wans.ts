import type { NumberedWan } from "../../cnf/model.ts";
import { addressesOf, whyUnusable } from "../../cnf/routing/wans.ts";
import { hasNeighbours } from "../../cnf/tracking/next-hop.ts";
import { openProber } from "../../cnf/tracking/probes.ts";
import { ArpSocket } from "../../native/sockets/arp.ts";
import { EchoSocket } from "../../native/sockets/echo.ts";
import { NeighbourSocket } from "../../native/sockets/neighbour-discovery.ts";
import { parseAddress } from "../../native/values/address.ts";
import { lookUpByAnyWan } from "../site/lookup.ts";
import type { WanStatus } from "../status/types.ts";
import { outageRemedy } from "../status/wan-problems.ts";
import { findingsOf, Skip, type Finding } from "./finding.ts";
import { layoutOf, type Uplink } from "./layout.ts";
import { answers, bindingTo } from "./probing.ts";
import { kernelOf, siteOf, type Scene } from "./scene.ts";

const probeNeeds = ["CAP_NET_ADMIN", "CAP_NET_RAW"];

/** Undefined if it cannot be asked. A router that drops pings still answers ARP or neighbour discovery. */
async function nextHopAnswers(
  scene: Scene,
  { device, nextHop }: Omit<Uplink, "targets">,
): Promise<boolean | undefined> {
  try {
    const binding = nextHop && bindingTo(nextHop, device, kernelOf(scene, ...probeNeeds), scene.claim);
    if (!binding) return undefined;
    const probers = [
      new EchoSocket(binding, 8),
      ...(hasNeighbours(binding) ? [binding.family === 4 ? new ArpSocket(binding) : new NeighbourSocket(binding)] : []),
    ];
    return (await Promise.all(probers.map((prober) => answers(prober, nextHop)))).includes(true);
  } catch (error) {
    if (error instanceof Skip) return undefined;
    throw error;
  }
}

/** `reason` is in the status's words. */
async function describeOutage(scene: Scene, wan: Omit<Uplink, "targets">, reason: string): Promise<Finding> {
  const { name, device, nextHop = "" } = wan;
  const fault = (more: string, remedy: string, commands?: string[]): Finding =>
    findingsOf("wan", name).error(`It is offline: ${reason}.${more}`, remedy, commands);
  if (reason.includes("is down")) return fault("", "Bring it up:", [`ip link set dev ${device} up`]);
  if (!reason.includes("answer")) return fault("", outageRemedy(device, reason));
  const isNear = await nextHopAnswers(scene, wan);
  if (isNear === false)
    return fault(
      ` Its next hop, ${nextHop}, is silent too.`,
      `Check the modem or router on ${device}, and that ${nextHop} is its address.`,
    );
  return fault(
    isNear ? ` Its next hop, ${nextHop}, answers, so the fault lies beyond.` : "",
    outageRemedy(device, reason),
  );
}

function fromDaemon(
  scene: Scene,
  wan: Uplink,
  { state, reason = "", active, rttMs, unprobed, flapping }: WanStatus,
): Finding | Promise<Finding> {
  // The problem wan-flapping says more, with its remedy.
  if (flapping?.isHeld) return findingsOf("wan", wan.name).ok("It answers again, after failing repeatedly.");
  if (state !== "online") return describeOutage(scene, wan, reason);
  const answering =
    rttMs === undefined || unprobed ? "" : `; ${wan.targets.join(", ")} answered in ${rttMs.toFixed(1)} ms`;
  return findingsOf("wan", wan.name).ok(`It is online${active ? " and active" : ""}${answering}.`);
}

async function byProbing(scene: Scene, wan: NumberedWan): Promise<Finding> {
  const kernel = kernelOf(scene, ...probeNeeds);
  const { name, device, family, tracking, nextHop = "" } = wan;
  const unusable = whyUnusable(wan, kernel.network);
  if (unusable) return describeOutage(scene, wan, unusable);
  const wanAddresses = siteOf(scene).multiWan.wans.flatMap((one) => addressesOf(one, kernel.network).slice(0, 1));
  const nameservers = scene.inputs?.settings.nameservers ?? [];
  const outcomes = await Promise.all(
    tracking.targets.map(async (target) => {
      const address = parseAddress(target) ?? (await lookUpByAnyWan(target, family, wanAddresses, nameservers))[0];
      const binding = address && bindingTo(address, device, kernel, scene.claim);
      return binding && answers(openProber(binding, tracking), address, target);
    }),
  );
  const { ok, skipped, warning } = findingsOf("wan", name);
  const targets = (outcome: boolean): string =>
    tracking.targets.filter((_, index) => outcomes[index] === outcome).join(", ");
  if (outcomes.includes(true)) return ok(`${targets(true)} answered.`);
  if (outcomes.includes(false) && !tracking.implicit)
    return describeOutage(scene, wan, `${targets(false)} did not answer probes`);
  const isNear = await nextHopAnswers(scene, wan);
  if (isNear && tracking.implicit) return ok(`Its next hop, ${nextHop}, answers.`);
  if (tracking.implicit && kernel.network.devices.get(device)?.mac === "")
    return warning(
      "It has carrier, but no next hop that answers probes.",
      `Set wans.${device}.track.targets to hosts beyond it that answer probes.`,
    );
  if (isNear === false) return describeOutage(scene, wan, "nothing answers on it");
  const beyond = "Nothing beyond can be probed before the daemon has made its routes.";
  return isNear ? ok(`Its next hop, ${nextHop}, answers. ${beyond}`) : skipped(`It has carrier. ${beyond}`);
}

export async function checkWans(scene: Scene): Promise<Finding[]> {
  const { status } = scene;
  const { wans = [], implicitUplink } = layoutOf(scene) ?? {};
  const findings = status
    ? wans.flatMap((wan) =>
        status.wans.filter(({ name }) => name === wan.name).map(async (one) => fromDaemon(scene, wan, one)),
      )
    : siteOf(scene).multiWan.wans.flatMap((wan) => (wan.enabled ? byProbing(scene, wan) : []));
  if (findings.length > 0) return Promise.all(findings);
  const { ok, warning } = findingsOf("wan");
  if (implicitUplink) return [ok(`There is none, and tunnels use the default route, on ${implicitUplink}.`)];
  if (!status) kernelOf(scene);
  return [warning("There is none, and no default route for tunnels.", "List an uplink under wans in the settings.")];
}
