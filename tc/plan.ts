import { interfaceSubject, problem, type Problem } from "../native/errors/problem.ts";
import type { DeviceName } from "../native/net/device-name.ts";
import type { QosProfile } from "./profile.ts";
import {
  classIds,
  innerQueueHandle,
  otherTrafficHandles,
  queueHandle,
  rootHandle,
  rootParent,
  segmenterRates,
  ticksToSend,
  type Tree,
  type TreeNode,
} from "./tree.ts";

const queueMs = 20;
/** With less, HTB loses rate to timer latency at a few hundred Mbit/s. */
const burstMs = 5;
const leastQueueBytes = 6000;
const leastRateKbps = 8;
const unlimitedKbps = 100_000_000;
const lastPriority = 7;
/** The kernel's own limit for fq_codel. */
const mostQueuePackets = 10_240;
/** The fast lane is sure of this much of the ceiling and the bulk lane of the rest, so neither starves the other. */
const fastLaneShare = 0.3;
/** Keeps a single tunnel's queue in the tunnel's tier, where the fast lane can pass it. */
const wanHeadroom = 1.02;
/** Of an uplink: what probes are sure of, and what guarantees must leave for all other traffic. */
const probeShare = 0.01;
const otherShare = 0.04;
/** A slice with no guarantee still gets this, out of the others' share. With less, its peer would hear silence. */
const lifeline = { kbps: 128, ofUplink: 0.03 } as const;

export interface ClassSpec {
  id: number;
  rateKbps: number;
  ceilKbps: number;
  priority: number;
  /** The queue holds `queueMs` at this rate. Without it, the class holds nothing back and has a default's queue. */
  queueKbps?: number;
  /** In the place of the usual `queueMs`. */
  queueMs?: number;
  /** Forwarded traffic, which may come as GSO packets. */
  mixed?: boolean;
}

interface Link {
  mtu: number;
  overheadBytes: number;
}

function bytesPerSecond(kbps: number): number {
  return Math.round(Math.max(kbps, leastRateKbps) * 125);
}

function frameBytes({ mtu, overheadBytes }: Link): number {
  return mtu + overheadBytes + 32;
}

function htbClass({ id, rateKbps, ceilKbps, priority }: Omit<ClassSpec, "queueKbps">, link: Link): TreeNode {
  const rateBytes = bytesPerSecond(rateKbps);
  const ceilBytes = bytesPerSecond(ceilKbps);
  const burst = (rate: number): number => ticksToSend(Math.max(frameBytes(link), (rate * burstMs) / 1000), rate);
  return {
    handle: id,
    parent: id === classIds.trunk ? rootHandle : classIds.trunk,
    queueing: {
      kind: "htb-class",
      rateBytes,
      ceilBytes,
      burstTicks: burst(rateBytes),
      ceilBurstTicks: burst(ceilBytes),
      priority: Math.min(priority, lastPriority),
      overheadBytes: link.overheadBytes,
    },
  };
}

function leafQueues({ id, queueKbps, queueMs: heldMs = queueMs, mixed }: ClassSpec, link: Link): TreeNode[] {
  if (queueKbps === undefined) {
    const queueing = { kind: "fq_codel", limitPackets: mostQueuePackets } as const;
    return [{ handle: otherTrafficHandles.unshaped, parent: id, queueing }];
  }
  const timedBytes = Math.round((bytesPerSecond(queueKbps) * heldMs) / 1000);
  const limitBytes = Math.max(timedBytes, leastQueueBytes, 2 * frameBytes(link));
  const handle = queueHandle(id);
  if (!mixed) return [{ handle, parent: id, queueing: { kind: "bfifo", limitBytes } }];
  // TBF drops a packet that is longer than this and cannot be split.
  const packetTicks = ticksToSend(frameBytes(link), segmenterRates.peakBytes) + 1;
  // CoDel keeps the delay down by itself and needs room to absorb a burst.
  const limitPackets = Math.min(mostQueuePackets, Math.max(256, Math.ceil((10 * limitBytes) / link.mtu)));
  return [
    { handle, parent: id, queueing: { kind: "segmenter", limitBytes, packetTicks } },
    { handle: innerQueueHandle(id), parent: handle + 1, queueing: { kind: "fq_codel", limitPackets } },
  ];
}

export function nodesOf(link: Link, trunkKbps: number, leaves: ClassSpec[]): TreeNode[] {
  return [
    { handle: rootHandle, parent: rootParent, queueing: { kind: "htb-root", defaultMinor: classIds.bulk & 0xffff } },
    htbClass({ id: classIds.trunk, rateKbps: trunkKbps, ceilKbps: trunkKbps, priority: 0 }, link),
    ...leaves.flatMap((leaf) => [htbClass(leaf, link), ...leafQueues(leaf, link)]),
  ];
}

export interface ShapedTunnel {
  device: DeviceName;
  mtu: number;
  /** What the tunnel adds to each packet on the wire. */
  overheadBytes: number;
  /** 0 is unshaped. */
  ceilingKbps: number;
}

/** Lanes are told apart before encryption: reordering after it would trip the peer's replay window. */
export function planTunnelTree({ device, mtu, overheadBytes, ceilingKbps: ceilKbps }: ShapedTunnel): Tree | undefined {
  if (ceilKbps === 0) return undefined;
  const fastKbps = ceilKbps * fastLaneShare;
  const nodes = nodesOf({ mtu, overheadBytes }, ceilKbps, [
    { id: classIds.fast, rateKbps: fastKbps, ceilKbps, priority: 0, queueKbps: fastKbps },
    { id: classIds.bulk, rateKbps: ceilKbps - fastKbps, ceilKbps, priority: 1, queueKbps: ceilKbps, mixed: true },
  ]);
  return { device, isShared: false, nodes };
}

export interface ShapedUplink {
  device: DeviceName;
  mtu: number;
  uploadKbps?: number;
}

export interface SliceShare {
  number: number;
  qos: QosProfile;
}

/**
 * Without the uplink's rate nothing can be shared out: slices get their ceilings, and other traffic passes freely. The
 * device itself may be the bottleneck, so all have one priority, and take turns there.
 */
function ceilingsOnly(slices: readonly SliceShare[]): ClassSpec[] {
  const sliceClasses = slices
    .filter(({ qos }) => qos.ceilingKbps > 0)
    .map(({ number, qos }) => {
      const ceilKbps = qos.ceilingKbps * wanHeadroom;
      return { id: classIds.slice(number), rateKbps: ceilKbps, ceilKbps, priority: 0, queueKbps: ceilKbps };
    });
  if (sliceClasses.length === 0) return [];
  return [{ id: classIds.bulk, rateKbps: unlimitedKbps, ceilKbps: unlimitedKbps, priority: 0 }, ...sliceClasses];
}

/** The classes of a line with this rate. `scale` is the `guaranteeScale`. */
export function shares(uploadKbps: number, slices: readonly SliceShare[], scale: number): ClassSpec[] {
  const lifelineKbps = Math.min(lifeline.kbps, (uploadKbps * lifeline.ofUplink) / slices.length);
  const sliceClasses = slices.map(({ number, qos }) => {
    const ceilKbps = Math.min(uploadKbps, qos.ceilingKbps * wanHeadroom || uploadKbps);
    const sureKbps = qos.guaranteedKbps * scale;
    const rateKbps = Math.min(ceilKbps, Math.max(sureKbps, lifelineKbps));
    return { id: classIds.slice(number), rateKbps, ceilKbps, priority: qos.priority, queueKbps: sureKbps || ceilKbps };
  });
  const probeKbps = uploadKbps * probeShare;
  const restKbps = sliceClasses.reduce((rest, { rateKbps }) => rest - rateKbps, uploadKbps - probeKbps);
  return [
    { id: classIds.fast, rateKbps: probeKbps, ceilKbps: uploadKbps, priority: 0, queueKbps: probeKbps },
    {
      id: classIds.bulk,
      rateKbps: restKbps,
      ceilKbps: uploadKbps,
      priority: lastPriority,
      queueKbps: uploadKbps,
      mixed: true,
    },
    ...sliceClasses,
  ];
}

function promiseOf(slices: readonly SliceShare[]): number {
  return slices.reduce((sum, { qos }) => sum + qos.guaranteedKbps, 0);
}

function guaranteeableKbps(lineKbps: number): number {
  return Math.floor(lineKbps * (1 - probeShare - otherShare));
}

/** What each guarantee must be multiplied by, so that all fit a line of this rate. */
export function guaranteeScale(lineKbps: number, slices: readonly SliceShare[]): number {
  const promisedKbps = promiseOf(slices);
  return promisedKbps > guaranteeableKbps(lineKbps) ? guaranteeableKbps(lineKbps) / promisedKbps : 1;
}

/** What a slice may hand a WAN in one piece: a tenth of its queue there, so the piece fits and holds nothing up for long. */
export function mostBurstBytes(
  { qos }: SliceShare,
  slices: readonly SliceShare[],
  uploadKbps: number = Infinity,
): number {
  const isGuaranteed = qos.guaranteedKbps > 0 && uploadKbps < Infinity;
  const sureKbps = isGuaranteed ? qos.guaranteedKbps * Math.min(1, uploadKbps / promiseOf(slices)) : Infinity;
  return (bytesPerSecond(Math.min(uploadKbps, qos.ceilingKbps || Infinity, sureKbps)) * queueMs) / 1000 / 10;
}

export function planUplinkTree(
  { device, mtu, uploadKbps }: ShapedUplink,
  slices: readonly SliceShare[],
): { tree?: Tree; problems: Problem[] } {
  const link = { mtu, overheadBytes: 0 };
  const subject = interfaceSubject(device);
  const promisedKbps = promiseOf(slices);
  if (uploadKbps === undefined) {
    const leaves = ceilingsOnly(slices);
    const message = `Ceilings and DSCP apply on ${device}, but guarantees need its rate. Set wans.${device}.uploadKbps.`;
    return {
      tree: leaves.length > 0 ? { device, isShared: true, nodes: nodesOf(link, unlimitedKbps, leaves) } : undefined,
      problems: promisedKbps > 0 ? [problem("guarantee-needs-upload", subject, message)] : [],
    };
  }
  const availableKbps = guaranteeableKbps(uploadKbps);
  const scale = guaranteeScale(uploadKbps, slices);
  const line = { wan: device, direction: "upload", statedKbps: uploadKbps, mtu, slices } as const;
  const message =
    `Guarantees add up to ${promisedKbps} kbit/s and ${device} has ${availableKbps} to give, so each gets ` +
    `${Math.floor(scale * 100)} % there. Lower them, or raise wans.${device}.uploadKbps.`;
  return {
    tree: { device, isShared: true, line, nodes: nodesOf(link, uploadKbps, shares(uploadKbps, slices, scale)) },
    problems: scale < 1 ? [problem("guarantees-scaled", subject, message)] : [],
  };
}
