// What held a run back, and which rates follow from that. Pure.
import { distinct } from "../../../native/collections/diff.ts";
import { directions } from "../../../tc/tree.ts";
import type { PathResult, RunResult, Suggestion } from "../../control/speedtest.ts";
import type { EndAnswer } from "../../peers/speedtest.ts";
import { rounded } from "../../status/wans.ts";
import type { Measurement } from "./run.ts";

/** The upload must be shaped a little under the line, so that the queue is here. The daemon does that for the download. */
const suggestedShare = { upload: 0.95, download: 1 } as const;

/** A run's acks are under a tenth of its bytes. Much more in the other direction is other traffic. */
const mostReverseShare = 0.25;

/** What the headers of TCP, the tunnel and Ethernet add to a run's bytes. */
const headerFactor = 1.13;
/** Less than this share of the WAN's bytes may be the run's own, with a small MTU or with loss. */
const leastOtherShare = 0.2;

function otherKbpsOf({ rateKbps, lineKbps = 0 }: Measurement): number | undefined {
  const otherKbps = Math.round(lineKbps - headerFactor * rateKbps);
  return otherKbps > leastOtherShare * lineKbps ? otherKbps : undefined;
}

function limitOf(measured: Measurement, peer: EndAnswer): RunResult["limit"] {
  const { end, isSteady, idleRttMs, loadedRttMs = 0, lineKbps = 0, reverseKbps = 0 } = measured;
  if (end.isAtCeiling || peer.isAtCeiling) return "ceiling";
  if (end.isAtStatedRate) return "statedRate";
  if (peer.isAtStatedRate) return "peerStatedRate";
  if (end.isCpuBound) return "cpu";
  if (peer.isCpuBound) return "peerCpu";
  if (!isSteady) return "tooShort";
  // The queue may then be in the other direction, where it would slow the acks.
  if (reverseKbps > mostReverseShare * lineKbps) return "reverseTraffic";
  // Only a queue shows that a line was full. Without one, loss may have held TCP far below the line's rate.
  const hasQueued = loadedRttMs >= 1.1 * idleRttMs + 5;
  if (!hasQueued || end.isCpuBound === undefined || peer.isCpuBound === undefined) return "unknown";
  return peer.isAtStatedRate === false ? "line" : "eitherLine";
}

export function runResult(measured: Measurement, peer: EndAnswer, queueMs: number): RunResult {
  const { rateKbps, lineKbps, bytes, idleRttMs, loadedRttMs } = measured;
  return {
    rateKbps: Math.round(rateKbps),
    lineKbps: lineKbps && Math.round(lineKbps),
    otherKbps: otherKbpsOf(measured),
    bytes,
    idleRttMs: rounded(idleRttMs),
    loadedRttMs: loadedRttMs && rounded(loadedRttMs),
    isDelayCapped: (loadedRttMs ?? 0) - idleRttMs >= 0.7 * queueMs,
    limit: limitOf(measured, peer),
  };
}

/** For each WAN and direction whose fastest run was held back by a line. A slower run only shows a slower way beyond. */
export function suggestionsFrom(paths: readonly PathResult[], wans: readonly string[]): Suggestion[] {
  return distinct(wans).flatMap((wan) =>
    directions.flatMap((direction): Suggestion[] => {
      const runs = paths.flatMap((path) => (path.wan === wan ? (path[direction] ?? []) : []));
      const [best] = runs.sort((one, other) => (other.lineKbps ?? 0) - (one.lineKbps ?? 0));
      if (!best?.lineKbps || !["line", "eitherLine"].includes(best.limit)) return [];
      const exactKbps = suggestedShare[direction] * best.lineKbps;
      const stepKbps = 10 ** Math.max(0, Math.floor(Math.log10(exactKbps)) - 2);
      const kbps = Math.floor(exactKbps / stepKbps) * stepKbps;
      return [{ wan, setting: `${direction}Kbps`, kbps, needsFasterPeer: best.limit === "eitherLine" }];
    }),
  );
}
