import type { Socket } from "node:net";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { speedtestLimits, streamKinds } from "../../peers/speedtest.ts";
import type { BeginAnswer, BeginRequest, EndAnswer, Refusal, Run } from "../../peers/speedtest.ts";
import type { Path } from "../../slices/model.ts";
import { speedtestPorts } from "../../slices/numbers.ts";
import { ownTerms, RunWatch, wanOf, type Observation, type SpeedtestParts } from "./own-end.ts";
import { receiveStream, reset, sendStream, serveEcho } from "./streams.ts";

const hourMs = 3_600_000;
/** Beside a run's own time: for connecting and the idle echoes, and for the caller's reset to arrive. */
const graceMs = { setUp: 15_000, end: 1000 } as const;

/** One run that a peer has been allowed. It ends by itself when its time is up, whatever the peer does. */
class GrantedRun {
  isOver = false;
  observation: Promise<Observation> | undefined;
  private readonly sockets: Socket[] = [];
  /** The WAN that the terms were given for. */
  private readonly wan: DeviceName | undefined;
  private watch: RunWatch | undefined;
  private timer = setTimeout(() => this.end(), graceMs.setUp);

  constructor(
    private readonly parts: SpeedtestParts,
    readonly path: Path,
    private readonly run: Run,
  ) {
    this.wan = wanOf(parts, path);
  }

  accept(socket: Socket): void {
    socket.on("error", () => undefined);
    if (this.sockets.length === Object.keys(streamKinds).length) return reset(socket);
    this.sockets.push(socket);
    socket.setNoDelay().on("close", () => this.end());
    socket.once("data", (first: Buffer) => {
      if (first[0] === streamKinds.echo) {
        serveEcho(socket);
        socket.write(first.subarray(0, 1));
      } else if (first[0] === streamKinds.data && !this.watch) {
        this.carry(socket);
        if (first.length > 1) socket.unshift(first.subarray(1));
      } else this.end();
    });
  }

  end(): void {
    this.isOver = true;
    clearTimeout(this.timer);
    this.observation ??= this.watch?.finish();
    for (const socket of this.sockets) reset(socket);
  }

  private carry(socket: Socket): void {
    const { run } = this;
    if (wanOf(this.parts, this.path) !== this.wan) return this.end();
    const isSending = run.direction === "download";
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.end(), run.seconds * 1000 + graceMs.end);
    const progress = (isSending ? sendStream : receiveStream)(socket, run);
    this.watch = new RunWatch(this.parts, this.path, isSending ? "upload" : "download", progress, () => this.end());
  }
}

/** Answers the speed tests of the peers of slices with `allowSpeedtest`, one run at a time. */
export class SpeedtestResponder {
  /** This site runs a test of its own, which a peer's would falsify. */
  isTesting = false;
  private granted: GrantedRun | undefined;
  /** The runs of the last hour. */
  private recent: { gatewayKey: string; atMs: number }[] = [];

  constructor(private readonly parts: SpeedtestParts) {}

  get isAnswering(): boolean {
    return this.granted?.isOver === false;
  }

  begin(path: Path, { run }: BeginRequest): BeginAnswer {
    const refuse = (refusal: Refusal): BeginAnswer => ({ refusal });
    const { gatewayKey } = path;
    const nowMs = performance.now();
    if (!path.slice.allowSpeedtest) return refuse("consent");
    // A caller runs one at a time, so its new call means that it has given up the last.
    if (this.granted?.path.gatewayKey === gatewayKey) this.granted.end();
    if (this.isTesting || this.isAnswering) return refuse("busy");
    this.recent = this.recent.filter(({ atMs }) => nowMs - atMs < hourMs);
    if (this.recent.filter((one) => one.gatewayKey === gatewayKey).length >= speedtestLimits.runsPerHour)
      return refuse("quota");
    const terms = ownTerms(this.parts, path);
    if (!terms) return refuse("budget");
    if (!run) return { terms };
    if (terms.isMetered && !run.mayUseMetered) return refuse("metered");
    this.recent.push({ gatewayKey, atMs: nowMs });
    const within = { bytes: Math.min(run.bytes, terms.bytes), queueMs: Math.min(run.queueMs, terms.queueMs) };
    this.granted = new GrantedRun(this.parts, path, { ...run, ...within });
    return { terms };
  }

  /** Takes a connection to the tunnel's port if it belongs to the run, and returns whether it has. */
  accept({ key }: Path, socket: Socket): boolean {
    const { remotePort = 0 } = socket;
    const isOfRun = remotePort >= speedtestPorts.first && remotePort <= speedtestPorts.last;
    if (!isOfRun || !this.isAnswering || this.granted?.path.key !== key) return false;
    this.granted.accept(socket);
    return true;
  }

  /** Ends the path's run. Undefined if it has had none. */
  async end({ key }: Path): Promise<EndAnswer | undefined> {
    const { granted } = this;
    if (granted?.path.key !== key) return undefined;
    granted.end();
    return (await granted.observation)?.end;
  }

  stop(): void {
    this.granted?.end();
  }
}
