import type { PathOptions } from "../settings/paths.ts";

/** A probe and its answer, on the wire. */
const probeBits = 2 * 8 * 120;
const mostProbeShare = 0.05;

/** Under a low ceiling, probes at full pace would be most of the traffic, and one large packet would pass for silence. */
export function pacedFor(options: PathOptions, rateKbps: number): PathOptions {
  const slowing = Math.max(1, probeBits / (mostProbeShare * rateKbps) / options.probeIntervalMs);
  return { ...options, probeIntervalMs: options.probeIntervalMs * slowing, silenceMs: options.silenceMs * slowing };
}
