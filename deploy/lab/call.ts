import type { Host } from "./lab.ts";
import type { Program } from "./program.ts";
import type { Endpoint } from "./site.ts";
import { until } from "./until.ts";

export interface CallResult {
  sent: number;
  lost: number;
  repeated: number;
  longestGapMs: number;
}

const echoScript = `
  const socket = require("dgram").createSocket("udp4");
  socket.on("message", (data, from) => socket.send(data, from.port, from.address));
  socket.bind(Number(process.argv[1]), () => console.log("listening"));`;

const callerScript = `
  const socket = require("dgram").createSocket("udp4");
  const seen = new Set();
  let [sent, echoed, lastMs, longestGapMs] = [0, 0, Infinity, 0];
  socket.on("message", (data) => {
    seen.add(Number(data));
    longestGapMs = Math.max(longestGapMs, performance.now() - lastMs);
    lastMs = performance.now();
    if (++echoed % 20 === 0) console.log(echoed);
  });
  const timer = setInterval(() => socket.send(String(sent++).padEnd(160), Number(process.argv[1]), process.argv[2]), 5);
  process.on("SIGINT", () => {
    clearInterval(timer);
    const report = () => console.log(JSON.stringify({ sent, lost: sent - seen.size, repeated: echoed - seen.size, longestGapMs }));
    setTimeout(() => (report(), socket.close()), 500);
  });`;

/** A stand-in for a voice call: 200 numbered UDP packets a second, which the far end echoes. */
export class Call {
  private constructor(
    private readonly caller: Program,
    private readonly echo: Program,
  ) {}

  static async start(from: Host, to: Endpoint, port: number): Promise<Call> {
    const echo = to.host.start([process.execPath, "--eval", echoScript, String(port)]);
    await echo.prints(/listening/);
    const call = new Call(from.start([process.execPath, "--eval", callerScript, String(port), to.address]), echo);
    await call.flows();
    return call;
  }

  /** Resolves once more packets have come back. */
  async flows(): Promise<void> {
    const { length } = this.lines;
    await until("the call's packets", () => this.lines.length > length + 1);
  }

  async stop(): Promise<CallResult> {
    await this.caller.stop("SIGINT");
    await this.echo.stop();
    return JSON.parse(this.lines.at(-1) ?? "") as CallResult;
  }

  private get lines(): string[] {
    return this.caller.stdout.trimEnd().split("\n");
  }
}
