import { spawn, spawnSync, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { reasonOf } from "../errors/failure.ts";
import { hostOf, netmaskOf, type Address, type Prefix } from "../net/address.ts";
import type { DeviceName } from "../net/device-name.ts";
import { readNews, type News } from "./messages.ts";

const stopGraceMs = 2000;

export interface Seat {
  device: DeviceName;
  /** Only a server has one. */
  port: number | undefined;
  mark: number;
  /** All that the peer may send from. */
  sources: { subnet: Prefix; vpnIp: Address };
}

/** The program's path, if it was built and runs on this machine. */
export function findChannel(): string | undefined {
  try {
    const program = createRequire(import.meta.url).resolve("#channel");
    // With no arguments it refuses in words of its own, which it cannot if a library is missing.
    return spawnSync(program, { encoding: "utf8" }).stderr.includes("for slicegate to run") ? program : undefined;
  } catch {
    return undefined;
  }
}

/** One run of the data channel. It ends when its input does, so even kill -9 of the daemon leaves no orphan. */
export class ChannelProcess {
  /** Resolves to how it ended. */
  readonly ended: Promise<string>;
  private child: ChildProcess | undefined;

  constructor(program: string, seat: Seat, onNews: (news: News) => void) {
    this.ended = this.run(program, seat, onNews).catch(
      (error: unknown) => `the data channel did not start: ${reasonOf(error)}`,
    );
  }

  get wasKilled(): boolean {
    return typeof this.child?.signalCode === "string";
  }

  /** The order is wiped once it is written, as it may hold a key. */
  send(order: Buffer): void {
    if (this.child?.stdin) this.child.stdin.write(order, () => order.fill(0));
    else order.fill(0);
  }

  async stop(): Promise<void> {
    this.child?.stdin?.end();
    const deadline = setTimeout(() => this.child?.kill("SIGKILL"), stopGraceMs);
    await this.ended;
    clearTimeout(deadline);
  }

  private async run(program: string, seat: Seat, onNews: (news: News) => void): Promise<string> {
    const { device, port = 0, mark, sources } = seat;
    const words = [device, port, mark, hostOf(sources.subnet), netmaskOf(sources.subnet), sources.vpnIp];
    // With no descriptors left, it has no streams.
    const child: ChildProcess = (this.child = spawn(program, words.map(String), { env: {} }));
    let unread: Buffer = Buffer.alloc(0);
    let complaint = "";
    // A broken pipe means that the process is ending, which `ended` reports.
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream?.on("error", () => undefined);
    child.stdout?.on("data", (bytes: Buffer) => {
      const { news, rest } = readNews(Buffer.concat([unread, bytes]));
      unread = rest;
      news.forEach(onNews);
    });
    child.stderr?.on("data", (bytes: Buffer) => (complaint = (complaint + bytes.toString()).slice(0, 200)));
    await once(child, "close");
    return complaint.trim() || `the data channel ended with ${child.signalCode ?? `status ${child.exitCode ?? 0}`}`;
  }
}
