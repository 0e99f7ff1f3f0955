import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { endianness } from "node:os";
import { join } from "node:path";
import type { Host } from "./lab.ts";
import type { Program } from "./program.ts";

/** An IPv4 packet as it was seen on a device. */
export interface Packet {
  timeMs: number;
  /** With the Ethernet header. */
  wireBytes: number;
  source: string;
  destination: string;
  dscp: number;
  /** From the IP header on, as far as it was captured. */
  bytes: Buffer;
}

const fileHeaderBytes = 24;
const recordHeaderBytes = 16;
const ethernetBytes = 14;
const rawIpLinkType = 101;

function parsePcap(file: Buffer): Packet[] {
  const word = (offset: number): number =>
    endianness() === "LE" ? file.readUInt32LE(offset) : file.readUInt32BE(offset);
  if (file.length < fileHeaderBytes) return [];
  const linkBytes = word(20) === rawIpLinkType ? 0 : ethernetBytes;
  const packets: Packet[] = [];
  for (let offset = fileHeaderBytes; offset + recordHeaderBytes <= file.length;) {
    const end = offset + recordHeaderBytes + word(offset + 8);
    if (end > file.length) break;
    const bytes = file.subarray(offset + recordHeaderBytes + linkBytes, end);
    packets.push({
      timeMs: word(offset) * 1000 + word(offset + 4) / 1000,
      wireBytes: word(offset + 12),
      source: bytes.subarray(12, 16).join("."),
      destination: bytes.subarray(16, 20).join("."),
      dscp: bytes.readUInt8(1) >> 2,
      bytes,
    });
    offset = end;
  }
  return packets;
}

/** A tcpdump capture of the IPv4 packets on one device. */
export class Capture {
  private constructor(
    private readonly tcpdump: Program,
    private readonly file: string,
  ) {}

  /** `filter` is in tcpdump's language. Resolves once packets are being taken. */
  static async start(host: Host, device: string, filter: string = "ip", snapBytes: number = 1600): Promise<Capture> {
    const file = join(host.lab.folder, `${randomUUID()}.pcap`);
    const options = ["-n", "-U", "--immediate-mode", "-Z", "root", "-B", "16384", "-s", String(snapBytes)];
    const tcpdump = host.start(["tcpdump", ...options, "-i", device, "-w", file, `ip and (${filter})`]);
    await tcpdump.prints(/listening on/);
    return new Capture(tcpdump, file);
  }

  /** Those seen so far. */
  get packets(): Packet[] {
    return parsePcap(readFileSync(this.file));
  }

  async stop(): Promise<Packet[]> {
    await this.tcpdump.stop("SIGINT");
    return this.packets;
  }
}

/** The median rate over half-second windows, which leaves out the ramp, the tail and a stall of the machine. */
export function wireRateKbps(packets: readonly Packet[]): number {
  const windowMs = 500;
  const startMs = packets[0]?.timeMs ?? 0;
  const windows = Array<number>(Math.floor(((packets.at(-1)?.timeMs ?? 0) - startMs) / windowMs) + 1).fill(0);
  for (const { timeMs, wireBytes } of packets) {
    const index = Math.max(0, Math.floor((timeMs - startMs) / windowMs));
    windows[index] = (windows[index] ?? 0) + wireBytes;
  }
  return (median(windows) * 8) / windowMs;
}

export function median(values: readonly number[]): number {
  return values.toSorted((one, other) => one - other)[Math.floor(values.length / 2)] ?? 0;
}
