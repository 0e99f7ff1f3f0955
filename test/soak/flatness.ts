// Whether a process holds more at the end of a run than in the middle of it.
import { readdirSync, readFileSync } from "node:fs";
import { median } from "../../deploy/lab/capture.ts";
import { childrenOf } from "../support/lab.ts";

/** How far a median may rise. The heap's size wanders with the collector's pace. */
const slack = { rssMiB: 8, descriptors: 0, children: 0 };

export function sampleOf(program) {
  const [, rssKiB] = /^VmRSS:\s*(\d+)/m.exec(readFileSync(`/proc/${program.pid}/status`, "utf8"));
  return {
    rssMiB: Math.round(rssKiB / 102.4) / 10,
    descriptors: readdirSync(`/proc/${program.pid}/fd`).length,
    children: childrenOf(program).length,
  };
}

/** The first third of the samples is the warm-up, in which the heap grows and code is compiled. */
export function judgeFlatness(samples) {
  return Object.entries(slack).map(([measure, allowed]) => {
    const values = samples.map((sample) => sample[measure]);
    const thirds = [0, 1, 2].map((third) =>
      median(values.filter((_, place) => Math.floor((3 * place) / values.length) === third)),
    );
    return { measure, thirds, most: Math.max(...values), isFlat: thirds[2] - thirds[1] <= allowed };
  });
}
