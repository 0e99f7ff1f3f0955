// The option structures of linux/pkt_sched.h, which the netlink library leaves as bytes.
import { getU64, putU16, putU32, putU64, readU16, readU32 } from "netlink/dist/structs.js";
import { decoder } from "../native/netlink/decoder.ts";
import { field } from "../native/netlink/fields.ts";
import { attributes, encode } from "../native/netlink/socket.ts";
import type { TcEntry } from "../native/netlink/traffic-control.ts";
import { segmenterRates, ticksToSend, type Queueing, type TreeNode } from "./tree.ts";

const TCA_HTB = { parameters: 1, init: 2, directQueueLength: 5, rate64: 6, ceil64: 7 } as const;
const TCA_TBF_PARMS = 1;
const TCA_FQ_CODEL_LIMIT = 2;
/** Naming a link layer spares the rate tables that old kernels wanted. */
const TC_LINKLAYER_ETHERNET = 1;
const htbVersion = 3;
const rateToQuantum = 10;
/** Classes of one priority share spare rate equally, a full frame at a time. */
const quantumBytes = 1514;
/** For traffic with no class. HTB's default is the device's own queue length, which virtual devices may set to 0. */
const directQueuePackets = 1000;
const segmenterBurstBytes = 1024 * 1024;
const mostU32 = 0xffff_ffff;

function words(...values: number[]): Buffer {
  return Buffer.concat(values.map((value) => putU32(value)));
}

function wordAt(data: Buffer | undefined, index: number): number {
  return data && data.length >= (index + 1) * 4 ? readU32.call(data, index * 4) : 0;
}

/** `struct tc_ratespec`: three words, the rate last. */
function rateSpec(rateBytes: number, overheadBytes: number = 0): Buffer {
  const head = Buffer.from([0, TC_LINKLAYER_ETHERNET]);
  return Buffer.concat([head, putU16(overheadBytes), words(0, Math.min(rateBytes, mostU32))]);
}

function encodeQueueing(queueing: Queueing): { kind: string; options?: Buffer } {
  switch (queueing.kind) {
    case "htb-root": {
      const init = words(htbVersion, rateToQuantum, queueing.defaultMinor, 0, 0);
      const options = attributes([TCA_HTB.init, init], [TCA_HTB.directQueueLength, putU32(directQueuePackets)]);
      return { kind: "htb", options: encode(options) };
    }
    case "htb-class": {
      const { rateBytes, ceilBytes, overheadBytes, burstTicks, ceilBurstTicks, priority } = queueing;
      const rates = [rateSpec(rateBytes, overheadBytes), rateSpec(ceilBytes, overheadBytes)];
      const options = attributes(
        [TCA_HTB.parameters, [...rates, words(burstTicks, ceilBurstTicks, quantumBytes, 0, priority)]],
        [TCA_HTB.rate64, putU64(BigInt(rateBytes))],
        [TCA_HTB.ceil64, putU64(BigInt(ceilBytes))],
      );
      return { kind: "htb", options: encode(options) };
    }
    case "bfifo":
      return { kind: "bfifo", options: putU32(queueing.limitBytes) };
    case "segmenter": {
      const { rateBytes, peakBytes } = segmenterRates;
      const sizes = words(queueing.limitBytes, ticksToSend(segmenterBurstBytes, rateBytes), queueing.packetTicks);
      const options = attributes([TCA_TBF_PARMS, [rateSpec(rateBytes), rateSpec(peakBytes), sizes]]);
      return { kind: "tbf", options: encode(options) };
    }
    case "fq_codel":
      return { kind: "fq_codel", options: encode(attributes([TCA_FQ_CODEL_LIMIT, putU32(queueing.limitPackets)])) };
    case "stock":
      return { kind: queueing.name };
  }
}

export function encodeNode({ handle, parent, queueing }: TreeNode): TcEntry {
  return { type: queueing.kind === "htb-class" ? "class" : "qdisc", handle, parent, ...encodeQueueing(queueing) };
}

const decodeHtbClass = decoder((options: Buffer | undefined): Queueing => {
  const parameters = field(options, TCA_HTB.parameters);
  const rate = (wide: Buffer | undefined, index: number): number =>
    wide ? Number(getU64(wide)) : wordAt(parameters, index);
  return {
    kind: "htb-class",
    rateBytes: rate(field(options, TCA_HTB.rate64), 2),
    ceilBytes: rate(field(options, TCA_HTB.ceil64), 5),
    burstTicks: wordAt(parameters, 6),
    ceilBurstTicks: wordAt(parameters, 7),
    priority: wordAt(parameters, 10),
    overheadBytes: parameters ? readU16.call(parameters, 2) : 0,
  };
});

export function decodeQueueing({ type, kind, options }: TcEntry): Queueing {
  switch (kind) {
    case "htb":
      if (type === "class") return decodeHtbClass(options);
      return { kind: "htb-root", defaultMinor: wordAt(field(options, TCA_HTB.init), 2) };
    case "bfifo":
      return { kind, limitBytes: wordAt(options, 0) };
    case "tbf": {
      const parameters = field(options, TCA_TBF_PARMS);
      return { kind: "segmenter", limitBytes: wordAt(parameters, 6), packetTicks: wordAt(parameters, 8) };
    }
    case "fq_codel":
      return { kind, limitPackets: wordAt(field(options, TCA_FQ_CODEL_LIMIT), 0) };
    default:
      return { kind: "stock", name: kind };
  }
}
