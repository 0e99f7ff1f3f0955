import type { Durations } from "./types.ts";

const boundsSeconds = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];

export const noDurations: Durations = {
  sumSeconds: 0,
  buckets: boundsSeconds.map((atMostSeconds) => ({ atMostSeconds, count: 0 })),
};

/** The histogram with one more observation. Its buckets are cumulative, as in Prometheus. */
export function withDuration({ sumSeconds, buckets }: Durations, seconds: number): Durations {
  return {
    sumSeconds: sumSeconds + seconds,
    buckets: buckets.map(({ atMostSeconds, count }) => ({
      atMostSeconds,
      count: seconds <= atMostSeconds ? count + 1 : count,
    })),
  };
}
