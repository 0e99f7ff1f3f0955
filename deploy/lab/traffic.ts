import { createHash, randomBytes } from "node:crypto";
import type { Host } from "./lab.ts";
import type { Program } from "./program.ts";
import type { Endpoint } from "./site.ts";
import { until } from "./until.ts";

/** The round trip of the first reply, or undefined if a second brings none. */
export async function pingMs(from: Host, to: string, ...options: string[]): Promise<number | undefined> {
  const ping = from.start(["ping", "-n", "-c", "1", "-i", "0.2", "-w", "1", ...options, to]);
  await ping.ended;
  const time = /time=([\d.]+)/.exec(ping.stdout)?.[1];
  return time === undefined ? undefined : Number(time);
}

export async function pings(from: Host, to: string, ...options: string[]): Promise<boolean> {
  return (await pingMs(from, to, ...options)) !== undefined;
}

export function untilPings(from: Host, to: string, ...options: string[]): Promise<boolean> {
  return until(`${from.name} to reach ${to}`, () => pings(from, to, ...options));
}

/** One flow of pings, by default every 10 ms or so, for measuring how long traffic stops. */
export class PingStream {
  private readonly ping: Program;

  constructor(from: Host, to: string, intervalMs: number = 10) {
    // Bounded by a count: with a deadline, ping would stop at the first ICMP error.
    this.ping = from.start(["ping", "-n", "-D", "-i", String(intervalMs / 1000), "-c", "15000", to]);
  }

  private get replyTimesMs(): number[] {
    return [...this.ping.stdout.matchAll(/^\[([\d.]+)\] \d+ bytes from/gm)].map(([, time]) => Number(time) * 1000);
  }

  /** Resolves once replies that were sent after this call have come. */
  async flows(): Promise<void> {
    const sinceMs = Date.now();
    await until(
      "replies to a stream of pings",
      () => this.replyTimesMs.filter((timeMs) => timeMs > sinceMs).length >= 10,
    );
  }

  /** Ends the stream. `lost` counts the gaps in the sequence. */
  async stop(): Promise<{ longestGapMs: number; lost: number }> {
    await this.ping.stop("SIGINT");
    const times = this.replyTimesMs;
    const sequences = [...this.ping.stdout.matchAll(/bytes from .*icmp_seq=(\d+)/g)].map(([, sequence]) =>
      Number(sequence),
    );
    return {
      longestGapMs: Math.max(0, ...times.slice(1).map((timeMs, index) => timeMs - (times[index] ?? timeMs))),
      lost: Math.max(...sequences) - Math.min(...sequences) + 1 - new Set(sequences).size,
    };
  }
}

function bracketed(address: string): string {
  return address.includes(":") ? `[${address}]` : address;
}

/** Runs a shell command for each TCP connection. */
export async function serve(
  host: Host,
  port: number,
  command: string = "echo $SOCAT_PEERADDR",
  family: 4 | 6 = 4,
): Promise<Program> {
  const server = host.start([
    "socat",
    "-d",
    "-d",
    "-t",
    "10",
    `TCP${family}-LISTEN:${port},fork,reuseaddr,backlog=128`,
    `SYSTEM:${command}`,
  ]);
  await server.prints(/listening on/);
  return server;
}

/**
 * Connects by TCP, and returns what the server sends, or undefined if that fails. By default `serve` sends the client's
 * address as it saw it.
 */
export async function connect(from: Host, to: string, port: number, input?: string): Promise<string | undefined> {
  const client = from.start(["socat", "-t", "30", "-", `TCP:${bracketed(to)}:${port},connect-timeout=1.5`], { input });
  return (await client.ended) === 0 ? client.stdout.trim() : undefined;
}

/** Sends random bytes over TCP, and says whether the far end got just those. */
export async function transfersWhole(from: Host, to: Endpoint, bytes: number = 2_000_000): Promise<boolean> {
  const port = 7100;
  const server = await serve(to.host, port, "sha256sum");
  const data = randomBytes(bytes / 2).toString("hex");
  const answer = await connect(from, to.address, port, data);
  await server.stop();
  return answer?.startsWith(createHash("sha256").update(data).digest("hex")) ?? false;
}

/** Sends as fast as TCP can, and returns the goodput. Cubic, because BBR would hide a long queue. */
export async function saturateKbps(
  from: Host,
  to: Endpoint,
  seconds: number,
  { port = 5201, streams = 4 }: { port?: number; streams?: number } = {},
): Promise<number> {
  const server = to.host.start(["iperf3", "--server", "--one-off", "--forceflush", "--port", String(port)]);
  await server.prints(/listening/);
  const options = [
    "--port",
    String(port),
    "--time",
    String(seconds),
    "--parallel",
    String(streams),
    "--congestion",
    "cubic",
    "--json",
  ];
  // If the path fails meanwhile, iperf3 waits as long as TCP does.
  const bounded = ["timeout", "--signal", "KILL", String(seconds + 15)];
  const result = JSON.parse(
    await from.run(...bounded, "iperf3", "--client", to.address, "--connect-timeout", "5000", ...options),
  ) as {
    error?: string;
    end: { sum_received: { bits_per_second: number } };
  };
  if (result.error) throw new Error(`iperf3: ${result.error}`);
  return result.end.sum_received.bits_per_second / 1000;
}
