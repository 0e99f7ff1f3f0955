import type { Thresholds } from "../../cnf/tracking/options.ts";

export interface PathOptions {
  /** While a path carries traffic, or is in doubt. */
  probeIntervalMs: number;
  idleIntervalMs: number;
  /** For an idle path on a WAN that either end calls metered. */
  meteredIntervalMs: number;
  /** A path is down when nothing at all has come on it for this long. */
  silenceMs: number;
  /** How long a path that has failed must work before traffic returns. It doubles with each failure that follows soon. */
  returnAfterMs: number;
  /** A path that fails these is used only when no other is left. */
  quality: Thresholds;
}

/** A probe and its answer, on the wire. */
const probeBits = 2 * 8 * 120;
const mostProbeShare = 0.05;

/** Under a low ceiling, probes at full pace would be most of the traffic, and one large packet would pass for silence. */
export function pacedFor(options: PathOptions, rateKbps: number): PathOptions {
  const slowing = Math.max(1, probeBits / (mostProbeShare * rateKbps) / options.probeIntervalMs);
  return { ...options, probeIntervalMs: options.probeIntervalMs * slowing, silenceMs: options.silenceMs * slowing };
}
