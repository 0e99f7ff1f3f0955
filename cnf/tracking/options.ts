export const probeMethods = ["ping", "arp", "tcp", "udp", "http", "https", "dns"] as const;
export type ProbeMethod = (typeof probeMethods)[number];

export interface QualityLimits {
  lossPercent?: number;
  latencyMs?: number;
  jitterMs?: number;
}

/** A link turns bad when it reaches a `failure` figure, and good again once it stays within all `recovery` ones. */
export interface Thresholds {
  failure: QualityLimits;
  recovery: QualityLimits;
}

export interface Tracking {
  /** Addresses or host names. */
  targets: string[];
  /** No target was given, and the next hop stands in. */
  implicit: boolean;
  method: ProbeMethod;
  port: number;
  /** `steady` starts a round every interval, all targets at once. `mwan3` probes them in turn and then pauses. */
  pace: "steady" | "mwan3";
  /** How many targets must answer for a round to be good. */
  reliability: number;
  /** Probes to each target in a round; one answer is enough. */
  count: number;
  /** Undefined follows the measured round trip. */
  timeoutMs?: number;
  intervalMs: number;
  failureIntervalMs: number;
  recoveryIntervalMs: number;
  keepFailureInterval: boolean;
  /** For a metered WAN that carries nothing. */
  standbyIntervalMs: number;
  /** Bad rounds in a row that take a link out, and good ones that bring it back. */
  down: number;
  up: number;
  /** How long the link must stay away, while another works, before its connections are flushed. */
  flushAfterMs: number;
  /** How long it must work after its first flap before traffic returns. It doubles with each one. */
  flapHoldMs: number;
  initialState: "online" | "offline";
  size: number;
  ttl?: number;
  /** Rounds that quality is judged over. */
  window: number;
  /** Takes the link out altogether. */
  quality?: Thresholds;
}

export type TrackingOptions = Partial<Omit<Tracking, "implicit">>;

const defaultPorts: Record<ProbeMethod, number> = {
  ping: 0,
  arp: 0,
  tcp: 80,
  udp: 40125,
  http: 80,
  https: 443,
  dns: 53,
};
const windowMs = 20_000;

/** Fills in the defaults: ours, or with that pace mwan3's. */
export function completeTracking(
  options: TrackingOptions & { targets: string[] },
  implicit: boolean = false,
): Tracking {
  const { targets, method = "ping", pace = "steady" } = options;
  const isCheap = method === "ping" || method === "arp";
  const standard =
    pace === "mwan3"
      ? { intervalMs: 10_000, timeoutMs: 4000, down: 5, up: 5, size: 56 }
      : { intervalMs: isCheap ? 200 : 1000, timeoutMs: undefined, down: 3, up: 8, size: 8 };
  const intervalMs = options.intervalMs ?? standard.intervalMs;
  return {
    targets,
    implicit,
    method,
    port: options.port ?? defaultPorts[method],
    pace,
    reliability: Math.min(options.reliability ?? 1, targets.length),
    count: options.count ?? 1,
    timeoutMs: options.timeoutMs ?? standard.timeoutMs,
    intervalMs,
    failureIntervalMs: options.failureIntervalMs ?? intervalMs,
    recoveryIntervalMs: options.recoveryIntervalMs ?? intervalMs,
    keepFailureInterval: options.keepFailureInterval ?? false,
    standbyIntervalMs: Math.max(intervalMs, options.standbyIntervalMs ?? 10_000),
    down: options.down ?? standard.down,
    up: options.up ?? standard.up,
    flushAfterMs: options.flushAfterMs ?? 5000,
    flapHoldMs: options.flapHoldMs ?? 4000,
    initialState: options.initialState ?? "online",
    size: options.size ?? standard.size,
    ttl: options.ttl,
    window: options.window ?? Math.min(100, Math.max(20, Math.round(windowMs / intervalMs))),
    quality: options.quality,
  };
}

/** At mwan3's pace, between two probes to one target: ping's second, unless rounds come faster than that. */
export function probeGapMs({ intervalMs }: Tracking): number {
  return Math.min(1000, intervalMs);
}

/** At mwan3's pace, how long a round takes in which nothing answers. */
export function silentRoundMs(tracking: Tracking, timeoutMs: number): number {
  return tracking.targets.length * ((tracking.count - 1) * probeGapMs(tracking) + timeoutMs);
}

/** The longest that a silent failure can go unseen. */
export function detectionMs(tracking: Tracking): number {
  const { pace, timeoutMs = 0, intervalMs, failureIntervalMs, down } = tracking;
  const pausesMs = intervalMs + (down - 1) * failureIntervalMs;
  return pausesMs + (pace === "mwan3" ? down * silentRoundMs(tracking, timeoutMs) : timeoutMs);
}
