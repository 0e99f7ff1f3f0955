import { median } from "../../deploy/lab/capture.ts";

function spread(samples, unit, digits = 0) {
  return `median ${median(samples).toFixed(digits)}, worst ${Math.max(...samples).toFixed(digits)} ${unit} of ${samples.length}`;
}

/** Without `most`, it is a baseline. */
export function atMost(title, samples, unit, most, digits = 0) {
  const target = most === undefined ? {} : { target: `at most ${most} ${unit}`, met: Math.max(...samples) <= most };
  return { title, measured: spread(samples, unit, digits), ...target };
}

export async function repeat(times, take) {
  const samples = [];
  while (samples.length < times) samples.push(await take());
  return samples;
}
