// The election counts its own ticks and never time, so a stall of this process does not look like the other's silence.

export const tickMs = 50;

export function ticksIn(ms: number): number {
  return Math.ceil(ms / tickMs);
}

/** A gateway, or one link to it, counts as lost after more ticks than this with no heartbeat. */
export const silenceTicks = ticksIn(300);
