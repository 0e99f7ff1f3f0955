import type { ProbeCounts } from "../../cnf/tracking/probe-tally.ts";
import { isWan, trackOf, wanSubject, type Fault, type Figures, type Subject } from "./model.ts";
import { QualityWatch } from "./quality-watch.ts";

/** What has been measured of one WAN or gateway since the last sample. */
export interface LinkSample {
  subject: Subject;
  isIpv6?: boolean;
  /** The device's series come from its other address family. */
  isSecondFamily?: boolean;
  /** All but the loss. */
  figures: Figures;
  isDown: boolean;
  /** Running totals of the probes of the WAN or of the active path, and what names the way that they take. */
  probes?: ProbeCounts & { way: string };
  isCarrying: boolean;
  /** The device that the gateway's poor path runs on, or else its active one. */
  wan?: string;
  /** What the rules for failover hold against the WAN, or against one of the gateway's paths. */
  defect?: { reason: string; isCarrying: boolean };
  failovers?: number;
}

interface Watched {
  last: LinkSample;
  quality: QualityWatch;
}

/** Loss is slow to show on an idle link, so a WAN's spell and a gateway's may begin this far apart. */
const spellLeadMs = 30_000;

function probesBetween({ probes: before }: LinkSample, { probes }: LinkSample): ProbeCounts | undefined {
  if (!probes || probes.way !== before?.way || probes.sent < before.sent || probes.lost < before.lost) return undefined;
  return { sent: probes.sent - before.sent, lost: probes.lost - before.lost };
}

function explanations({ subject, isIpv6, wan }: LinkSample): string[][] {
  const ofWan = (one: Subject): string[] => [trackOf("down", one), trackOf("poor", one)];
  const own = trackOf("down", subject, isIpv6);
  if (isWan(subject)) return [[own, ...(isIpv6 ? ofWan(subject) : [])]];
  return [[own, ...(wan ? ofWan(wanSubject(wan)) : [])]];
}

/** Turns the samples of all links into their loss, and into the faults of the kind `poor`. */
export class LinkFaults {
  private watched = new Map<string, Watched>();

  review(
    samples: readonly LinkSample[],
    fromMs: number,
    nowMs: number,
  ): { sample: LinkSample; lossPercent: number | undefined; fault: Fault | undefined }[] {
    const former = this.watched;
    this.watched = new Map();
    return samples.map((sample) => {
      const { subject, isIpv6, isDown, defect } = sample;
      const track = trackOf("poor", subject, isIpv6);
      const before = former.get(track);
      const probes = before && probesBetween(before.last, sample);
      // Another way has another usual round trip, and a failover to a slower WAN is no spell of delay.
      const quality = before && probes ? before.quality : new QualityWatch();
      if (probes && !isDown) quality.add(probes, sample.figures.rttMs, fromMs, nowMs);
      this.watched.set(track, { last: sample, quality });

      // A link that is new is still coming up.
      const lossPercent = before && isDown ? 100 : probes?.sent ? (100 * probes.lost) / probes.sent : undefined;
      const spell = quality.spell(nowMs);
      const cause = spell?.cause ?? defect?.reason;
      if (cause === undefined) return { sample, lossPercent, fault: undefined };
      const isSuffering = (spell !== undefined && sample.isCarrying) || defect?.isCarrying;
      const hasMoved =
        before && (before.last.isCarrying !== sample.isCarrying || before.last.failovers !== sample.failovers);
      const fault: Fault = {
        track,
        kind: "poor",
        subject,
        cause: isIpv6 ? `IPv6: ${cause}` : cause,
        harm: isSuffering ? "degraded" : hasMoved ? "moved" : "unaffected",
        sinceMs: spell?.sinceMs,
        untilMs: defect ? undefined : spell?.untilMs,
        explainedBy: explanations(sample),
        leadMs: spellLeadMs,
      };
      return { sample, lossPercent, fault };
    });
  }
}
