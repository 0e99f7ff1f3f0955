import type { NumberedWan } from "../../cnf/model.ts";
import { whyUnusable } from "../../cnf/routing/wans.ts";
import { openProber } from "../../cnf/tracking/probes.ts";
import { ArpSocket } from "../../native/sockets/arp.ts";
import { EchoSocket } from "../../native/sockets/echo.ts";
import type { WanStatus } from "../status/types.ts";
import { findingsOf, Skip, type Finding } from "./finding.ts";
import { layoutOf, type Uplink } from "./layout.ts";
import { addressOf, answers, bindingTo } from "./probing.ts";
import { kernelOf, siteOf, type Scene } from "./scene.ts";

const probeNeeds = ["CAP_NET_ADMIN", "CAP_NET_RAW"];

/** Undefined if it cannot be asked. A router that drops pings still answers ARP. */
async function nextHopAnswers(
  scene: Scene,
  { device, nextHop }: Omit<Uplink, "targets">,
): Promise<boolean | undefined> {
  try {
    const binding = nextHop && bindingTo(nextHop, device, kernelOf(scene, ...probeNeeds), scene.claim);
    if (!binding) return undefined;
    const probers = [new EchoSocket(binding, 8), ...(binding.family === 4 ? [new ArpSocket(binding)] : [])];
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
  if (reason.includes("missing"))
    return fault("", `Attach ${device}, or correct its name in the settings or the annotations.`);
  if (reason.includes("is down")) return fault("", "Bring it up:", [`ip link set dev ${device} up`]);
  if (reason.includes("carrier"))
    return fault("", `Check the cable of ${device}, and the modem or switch port at its far end.`);
  if (/no IPv\d address/.test(reason))
    return fault("", `Check the DHCP client or the CNI that gives ${device} its address.`);
  if (reason.includes("no next hop")) return fault("", `Set wans.${device}.nextHop.`);
  const isNear = await nextHopAnswers(scene, wan);
  if (isNear === false)
    return fault(
      ` Its next hop, ${nextHop}, is silent too.`,
      `Check the modem or router on ${device}, and that ${nextHop} is its address.`,
    );
  return fault(
    isNear ? ` Its next hop, ${nextHop}, answers, so the fault lies beyond.` : "",
    `Check the line with its provider, and that wans.${device}.track.targets answer probes.`,
  );
}

function fromDaemon(
  scene: Scene,
  wan: Uplink,
  { state, reason = "", active, rttMs }: WanStatus,
): Finding | Promise<Finding> {
  if (state !== "online") return describeOutage(scene, wan, reason);
  const answering = rttMs === undefined ? "" : `; ${wan.targets.join(", ")} answered in ${rttMs.toFixed(1)} ms`;
  return findingsOf("wan", wan.name).ok(`It is online${active ? " and active" : ""}${answering}.`);
}

async function byProbing(scene: Scene, wan: NumberedWan): Promise<Finding> {
  const kernel = kernelOf(scene, ...probeNeeds);
  const { name, device, family, tracking, nextHop = "" } = wan;
  const unusable = whyUnusable(wan, kernel.network);
  if (unusable) return describeOutage(scene, wan, unusable);
  const outcomes = await Promise.all(
    tracking.targets.map(async (target) => {
      const address = await addressOf(target, family);
      const binding = address && bindingTo(address, device, kernel, scene.claim);
      return binding && answers(openProber(binding, tracking), address, target);
    }),
  );
  const { ok, skipped } = findingsOf("wan", name);
  const targets = (outcome: boolean): string =>
    tracking.targets.filter((_, index) => outcomes[index] === outcome).join(", ");
  if (outcomes.includes(true)) return ok(`${targets(true)} answered.`);
  if (outcomes.includes(false)) return describeOutage(scene, wan, `${targets(false)} did not answer probes`);
  const isNear = await nextHopAnswers(scene, wan);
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
