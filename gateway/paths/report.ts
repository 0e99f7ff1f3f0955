// What one slicegate tells another, as the payload of its probes. Any other peer just echoes it.
// Each report is the whole state, so a lost one needs no repeat of its own. A later release may add bytes at the end.
import type { Offers } from "../slices/topology/model.ts";
import type { PathEnd } from "./balance.ts";

/** One end's verdict on a path, best first. Both ends go by the worse of their two. */
export const standings = ["good", "returning", "poor", "leaving", "down"] as const;
export type Standing = (typeof standings)[number];

export interface PathReport {
  /** The server's port, which is the one name that both ends have for a path. */
  port: number;
  standing: Standing;
  active: boolean;
  metered: boolean;
  /** The sender's own load explains what the path loses. */
  loaded: boolean;
  /** The sender receives more on it than its engine can take, and so sends nothing. */
  swamped: boolean;
  /** The sender has newer keys than those that it runs the path with. */
  oldKeys: boolean;
  /** The place of the path's WAN in the sender's order of preference, plus one of the three costs below. */
  cost: number;
  /** From a sender that balances. It has one for every path, or for none. */
  end?: ReportedEnd;
}

/** The sender's end of a path. `wan` is its WAN's number, and the rate comes back rounded to within 0.1 %. */
export type ReportedEnd = PathEnd & { wan: number };

export interface Report {
  /** Counts the returns of the sender's WANs. When it moves, an address that failed is worth another try. */
  wanReturns: number;
  /** The newest keys that the sender has. */
  pairId: number;
  paths: PathReport[];
  /** Absent in the first release. */
  sender?: Sender;
  /** Three bytes after `sender`, from a sender that has the peer channel. */
  extension?: {
    offers: Offers;
    channelRevision: number;
    /** A second gateway at the sender's site would take over, and has none of the sender's sessions. */
    hasStandby: boolean;
  };
}

export interface Sender {
  /** 31 random bits, the same for as long as the gateway runs. */
  instance: number;
  /** It hears two daemons in the receiver's place. */
  hearsDuplicate: boolean;
}

/** More than any two WANs' places together. Every release ranks paths by both ends' costs, and so follows it. */
export const avoidedCost = 0x80;
/** For a path whose WAN has used up its month's bytes. A place is less than 0x40, so the sum keeps both bits. */
export const overBudgetCost = 0xc0;

/** For a path whose WAN is drained. Releases before 0.4.0 take it for an avoided path, and so leave it too. */
export const drainedCost = 0xa0;
/** Added to `avoidedCost` or `drainedCost`, a higher place would read as the next cost. */
export const lastMarkedPlace = 0x1f;

export function isDrainedCost(cost: number): boolean {
  return cost >= drainedCost && cost < overBudgetCost;
}

export function isOverBudgetCost(cost: number): boolean {
  return cost >= overBudgetCost;
}

/** Returns the WAN's place alone. */
export function placeOfCost(cost: number): number {
  return isDrainedCost(cost) ? cost - drainedCost : cost & ~overBudgetCost;
}

const magic = Buffer.from("sg1");
const headerBytes = 11;
const pathBytes = 4;
const senderBytes = 4;
const extensionBytes = 3;
const offerFlags = { transit: 0x01, exit: 0x02 } as const;
/** Beside the offers: the extension is followed by each path's end. */
const hasEndsFlag = 0x80;
const hasStandbyFlag = 0x04;
const endBytes = 6;
/** A rate travels as its logarithm in 15 bits, with this many steps to a doubling. 0 is no rate. */
const rateSteps = 1024;
const rateGuessedFlag = 0x8000;
export const instanceCount = 2 ** 31;
const flags = { standing: 0x07, active: 0x08, metered: 0x10, loaded: 0x20, swamped: 0x40, oldKeys: 0x80 } as const;

function encodeEnd({ wan, tier, weight, rateKbps, isRateGuessed }: ReportedEnd): Buffer {
  const bytes = Buffer.from([wan, tier, 0, 0, 0, 0]);
  bytes.writeUInt16BE(weight, 2);
  if (rateKbps)
    bytes.writeUInt16BE(Math.round(Math.log2(rateKbps) * rateSteps) | (isRateGuessed ? rateGuessedFlag : 0), 4);
  return bytes;
}

function decodeEnd(bytes: Buffer): ReportedEnd {
  const word = bytes.readUInt16BE(4);
  const steps = word & ~rateGuessedFlag;
  return {
    wan: bytes.readUInt8(0),
    tier: bytes.readUInt8(1),
    weight: Math.max(1, bytes.readUInt16BE(2)),
    rateKbps: steps > 0 ? Math.round(2 ** (steps / rateSteps)) : undefined,
    isRateGuessed: word !== steps,
  };
}

/** `serial` grows with each change, as paths differ in delay and reports overtake each other. */
export function encodeReport({ wanReturns, pairId, paths, sender, extension }: Report, serial: number): Buffer {
  const pathsEnd = headerBytes + paths.length * pathBytes;
  const senderEnd = pathsEnd + (sender ? senderBytes : 0);
  const bytes = Buffer.alloc(senderEnd + (sender && extension ? extensionBytes : 0));
  magic.copy(bytes);
  bytes.writeUInt16BE(serial & 0xffff, 3);
  bytes.writeUInt8(wanReturns & 0xff, 5);
  bytes.writeUInt32BE(pairId, 6);
  bytes.writeUInt8(paths.length, 10);
  for (const [index, path] of paths.entries()) {
    const offset = headerBytes + index * pathBytes;
    const raised = (["active", "metered", "loaded", "swamped", "oldKeys"] as const).reduce(
      (sum, flag) => sum + (path[flag] ? flags[flag] : 0),
      0,
    );
    bytes.writeUInt16BE(path.port, offset);
    bytes.writeUInt8(standings.indexOf(path.standing) | raised, offset + 2);
    bytes.writeUInt8(Math.min(path.cost, 0xff), offset + 3);
  }
  if (sender) bytes.writeUInt32BE(sender.instance + (sender.hearsDuplicate ? instanceCount : 0), pathsEnd);
  if (sender && extension) {
    const { transit, exit } = extension.offers;
    const ends = paths.flatMap(({ end }) => (end ? encodeEnd(end) : []));
    const offers = (transit ? offerFlags.transit : 0) | (exit ? offerFlags.exit : 0);
    bytes.writeUInt8(
      offers | (ends.length > 0 ? hasEndsFlag : 0) | (extension.hasStandby ? hasStandbyFlag : 0),
      senderEnd,
    );
    bytes.writeUInt16BE(extension.channelRevision & 0xffff, senderEnd + 1);
    if (ends.length > 0) return Buffer.concat([bytes, ...ends]);
  }
  return bytes;
}

/** Undefined for any other payload, such as an ordinary ping's. */
export function decodeReport(bytes: Buffer): { report: Report; serial: number } | undefined {
  if (bytes.length < headerBytes || !bytes.subarray(0, magic.length).equals(magic)) return undefined;
  const count = bytes.readUInt8(10);
  const pathsEnd = headerBytes + count * pathBytes;
  if (bytes.length < pathsEnd) return undefined;
  const paths = Array.from({ length: count }, (_, index): PathReport => {
    const offset = headerBytes + index * pathBytes;
    const bits = bytes.readUInt8(offset + 2);
    return {
      port: bytes.readUInt16BE(offset),
      standing: standings[bits & flags.standing] ?? "down",
      active: (bits & flags.active) !== 0,
      metered: (bits & flags.metered) !== 0,
      loaded: (bits & flags.loaded) !== 0,
      swamped: (bits & flags.swamped) !== 0,
      oldKeys: (bits & flags.oldKeys) !== 0,
      cost: bytes.readUInt8(offset + 3),
    };
  });
  const report: Report = { wanReturns: bytes.readUInt8(5), pairId: bytes.readUInt32BE(6), paths };
  const senderEnd = pathsEnd + senderBytes;
  if (bytes.length >= senderEnd) {
    const word = bytes.readUInt32BE(pathsEnd);
    report.sender = { instance: word % instanceCount, hearsDuplicate: word >= instanceCount };
  }
  if (bytes.length >= senderEnd + extensionBytes) {
    const bits = bytes.readUInt8(senderEnd);
    const offers = { transit: (bits & offerFlags.transit) !== 0, exit: (bits & offerFlags.exit) !== 0 };
    report.extension = {
      offers,
      channelRevision: bytes.readUInt16BE(senderEnd + 1),
      hasStandby: (bits & hasStandbyFlag) !== 0,
    };
    const ends = bytes.subarray(senderEnd + extensionBytes);
    if ((bits & hasEndsFlag) !== 0 && ends.length >= count * endBytes)
      for (const [index, path] of paths.entries()) path.end = decodeEnd(ends.subarray(index * endBytes));
  }
  return { serial: bytes.readUInt16BE(3), report };
}
