import { clock } from "./format.ts";

/** No step is more than three times the one before, so a plot with room for six labels has at least two. */
const stepsSeconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400];
const labelPx = { seconds: 58, minutes: 40 } as const;

/** Round local times between the two, as many as fit the width. */
export function timeTicks(fromSeconds: number, toSeconds: number, widthPx: number): number[] {
  const fits = (step: number): boolean =>
    (step / (toSeconds - fromSeconds)) * widthPx >= labelPx[step < 60 ? "seconds" : "minutes"];
  const step = stepsSeconds.find(fits) ?? toSeconds - fromSeconds;
  const offset = -60 * new Date(toSeconds * 1000).getTimezoneOffset();
  const first = Math.ceil((fromSeconds + offset) / step) * step - offset;
  return Array.from({ length: Math.floor((toSeconds - first) / step) + 1 }, (_, index) => first + index * step);
}

/** Midnight is labelled with the day that it begins. */
export function tickLabels(ticks: readonly number[]): string[] {
  const hasSeconds = ticks.some((tick) => tick % 60 !== 0);
  return ticks.map((tick) => {
    const time = new Date(tick * 1000);
    if (hasSeconds) return clock(time);
    return clock(time, time.getHours() + time.getMinutes() === 0 ? "day" : "minutes");
  });
}
