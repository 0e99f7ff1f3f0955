// The calling end of one run.
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { putU32 } from "netlink/dist/structs.js";
import { Failure } from "../../../native/errors/failure.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { socketAddress } from "../../../native/sockets/binding.ts";
import { dialTcp, type Cancel } from "../../../native/sockets/dial.ts";
import { streamKinds, type Run } from "../../peers/speedtest.ts";
import type { Path } from "../../slices/model.ts";
import { peerStatusPort, speedtestPorts } from "../../slices/numbers.ts";
import { RunWatch, wanOf, type Observation, type SpeedtestParts } from "./own-end.ts";
import { echoMs, receiveStream, reset, sendStream } from "./streams.ts";

const moved = "the path has failed or moved";
const IPPROTO_TCP = 6;
const TCP_MAXSEG = 2;
const ipAndTcpHeaderBytes = 40;
const setUpMs = 12_000;
const echoes = { idle: 4, pauseMs: 50 } as const;

export interface Measurement extends Observation {
  bytes: number;
  idleRttMs: number;
  /** The median. Undefined if the run ended before an echo came back. */
  loadedRttMs: number | undefined;
}

let lastPort: number = speedtestPorts.last;

/** Connects through the path's tunnel, in segments that fit its MTU. The source port tells the peer what it is for. */
function dial({ state, steerer }: SpeedtestParts, path: Path, signal: AbortSignal): Promise<Socket> {
  const { device, linkLocal } = path;
  const binding = { family: 4, device, deviceIndex: state.network.devices.get(device)?.index ?? 0 } as const;
  const mtu = Math.min(path.mtu, steerer.paths.pathState(path)?.mtu ?? Infinity);
  return new Promise((resolve, reject) => {
    const giveUp = (): void => {
      cancel?.();
      reject(new Failure(`no connection to TCP port ${peerStatusPort} of the tunnel address was made`));
    };
    const onOutcome = (outcome: Socket | "refused"): void => {
      signal.removeEventListener("abort", giveUp);
      if (outcome === "refused") giveUp();
      else resolve(outcome.setNoDelay());
    };
    let cancel: Cancel | undefined;
    // Another program may hold some of the ports.
    const search = { tries: speedtestPorts.last - speedtestPorts.first + 1, isBound: false };
    for (; search.tries > 0 && !search.isBound; search.tries--) {
      lastPort = lastPort === speedtestPorts.last ? speedtestPorts.first : lastPort + 1;
      cancel = dialTcp(binding, linkLocal.peer, peerStatusPort, onOutcome, (socket) => {
        socket.setOption(IPPROTO_TCP, TCP_MAXSEG, putU32(mtu - ipAndTcpHeaderBytes));
        socket.bind(socketAddress(linkLocal.local, lastPort));
        search.isBound = true;
      });
    }
    if (signal.aborted) giveUp();
    else signal.addEventListener("abort", giveUp);
  });
}

/** Echoes until the signal aborts, or `isDone`. */
async function echoUntil(echo: Socket, isDone: () => boolean, signal: AbortSignal): Promise<number[]> {
  const times: number[] = [];
  try {
    while (!isDone()) {
      times.push(await echoMs(echo, streamKinds.echo, signal));
      await sleep(echoes.pauseMs, undefined, { signal });
    }
  } catch {
    // The caller knows why the signal has aborted, or the socket has closed.
  }
  return times;
}

/** Carries out a run that the peer has granted. Throws a Failure if it breaks off, or if the path leaves `wan`. */
export async function measure(
  parts: SpeedtestParts,
  { path, wan }: { path: Path; wan: DeviceName | undefined },
  run: Run,
  left: AbortSignal,
): Promise<Measurement> {
  const ended = new AbortController();
  const { signal } = ended;
  const breakOff = (why: string) => (): void => ended.abort(new Failure(why));
  const onLeft = breakOff("the command was cancelled");
  const sockets: Socket[] = [];
  const open = async (): Promise<Socket> => {
    const socket = await dial(parts, path, signal);
    sockets.push(socket.on("close", breakOff("the peer has ended it")));
    return socket;
  };
  left.addEventListener("abort", onLeft);
  let timer = setTimeout(breakOff("the peer does not answer"), setUpMs);
  try {
    left.throwIfAborted();
    const echo = await open();
    let idleEchoes = 0;
    const idleRttMs = Math.min(...(await echoUntil(echo, () => idleEchoes++ === echoes.idle, signal)));
    signal.throwIfAborted();
    const data = await open();
    if (wanOf(parts, path) !== wan) throw new Failure(moved);
    clearTimeout(timer);
    timer = setTimeout(() => ended.abort(), run.seconds * 1000);
    data.write(Buffer.from([streamKinds.data]));
    const progress = (run.direction === "upload" ? sendStream : receiveStream)(data, run);
    const isComplete = (): boolean => progress() >= run.bytes;
    data.on("data", () => isComplete() && ended.abort());
    const watch = new RunWatch(parts, path, run.direction, progress, breakOff(moved));
    const times = await echoUntil(echo, isComplete, signal);
    const [observed, reason] = [watch.finish(), signal.reason as unknown];
    if (reason instanceof Failure) throw reason;
    if (!signal.aborted) throw new Failure("the peer has ended it");
    for (const socket of sockets) reset(socket);
    const loaded = times.slice(Math.floor(times.length / 3)).sort((one, other) => one - other);
    return { ...(await observed), bytes: progress(), idleRttMs, loadedRttMs: loaded[Math.floor(loaded.length / 2)] };
  } finally {
    clearTimeout(timer);
    left.removeEventListener("abort", onLeft);
    for (const socket of sockets) reset(socket);
  }
}
