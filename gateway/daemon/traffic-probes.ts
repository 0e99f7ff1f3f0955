import { RecentDelay } from "../../cnf/tracking/recent-delay.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import type { Network } from "../../native/net/network.ts";
import { AckProbe } from "../../native/sockets/ack-probe.ts";
import type { PathState } from "../paths/state.ts";
import type { Path } from "../slices/model.ts";
import { peerStatusPort } from "../slices/numbers.ts";

const intervalMs = 500;
/** Beyond this many loaded paths, they take turns. */
const mostProbesAtOnce = 32;
/** The discard port, from which no connection is made. */
const localPort = 9;

interface Probed {
  path: Path;
  deviceIndex: number;
  socket: AckProbe;
  delay: RecentDelay;
}

function isLoaded(state: PathState | undefined): boolean {
  return state !== undefined && state.isUp && state.isActive && state.isHeavy;
}

/**
 * Measures the round trip of ordinary traffic, on the paths that carry enough of it to fill a queue. The paths' own
 * probes are ICMP, which takes the fast lane at both ends. These are TCP to the peer's status port, which does not.
 * No decision depends on them.
 */
export class TrafficProbes {
  /** By path key, in the order of their turns. */
  private readonly probed = new Map<string, Probed>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly stateOf: (path: Path) => PathState | undefined) {}

  /** That of the path's own probes while it has no load. Undefined if it has, and no answer has come yet. */
  roundTripMs({ path, recentRoundTripMs }: PathState): number | undefined {
    const probed = this.probed.get(path.key);
    if (!probed || recentRoundTripMs === undefined) return recentRoundTripMs;
    const measuredMs = probed.delay.valueMs;
    return measuredMs === undefined ? undefined : Math.max(measuredMs, recentRoundTripMs);
  }

  /** Starts to probe those of the paths that are loaded. Each is probed until its load ends. */
  follow(states: readonly PathState[], network: Network): void {
    for (const { path } of states.filter(isLoaded)) {
      const { key, device, linkLocal } = path;
      const deviceIndex = network.devices.get(device)?.index;
      if (deviceIndex === undefined || deviceIndex === this.probed.get(key)?.deviceIndex) continue;
      this.end(key);
      const delay = new RecentDelay();
      const from = { address: linkLocal.local, port: localPort };
      const to = { address: linkLocal.peer, port: peerStatusPort };
      const onAnswer = (roundTripMs: number): void => delay.add(roundTripMs, performance.now());
      const socket = unlessRefused(() => new AckProbe({ family: 4, device, deviceIndex }, from, to, onAnswer));
      if (!socket) continue;
      this.probed.set(key, { path, deviceIndex, socket, delay });
      this.timer ??= setInterval(() => this.probe(), intervalMs);
      socket.send();
    }
  }

  stop(): void {
    for (const key of this.probed.keys()) this.end(key);
  }

  private probe(): void {
    for (const [key, probed] of [...this.probed].slice(0, mostProbesAtOnce)) {
      if (isLoaded(this.stateOf(probed.path))) {
        probed.socket.send();
        this.probed.delete(key);
        this.probed.set(key, probed);
      } else this.end(key);
    }
  }

  private end(key: string): void {
    this.probed.get(key)?.socket.close();
    this.probed.delete(key);
    if (this.probed.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}
