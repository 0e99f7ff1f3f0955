import type { Tracking } from "./options.ts";

/** The most that a probe adds in one direction, besides its `size`. */
const probeBytes = { ping: 100, arp: 100, udp: 100, tcp: 300, dns: 1200 } as const;

/** A web request takes kilobytes, and a server's time. These methods get no probes besides the tracker's. */
export function isWebMethod(method: Tracking["method"]): method is "http" | "https" {
  return method === "http" || method === "https";
}

/**
 * Whether a line with this load gets an extra probe in each `pauseMs`. The probes count as load too, so they would keep
 * themselves going unless the load has to be well above their own.
 */
export function affordsExtraProbes({ method, size, targets }: Tracking, pauseMs: number, loadKbps: number): boolean {
  return !isWebMethod(method) && loadKbps > (2 * 8 * targets.length * (probeBytes[method] + size)) / pauseMs;
}
