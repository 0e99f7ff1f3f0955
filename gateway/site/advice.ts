// Inputs that work, but probably not as their author means them to.
import type { MultiWan } from "../../cnf/model.ts";
import { detectionMs } from "../../cnf/tracking/options.ts";
import { didYouMean } from "../../native/values/near-miss.ts";
import { interfaceSubject, problem, type Problem } from "../../native/values/problem.ts";
import type { Settings } from "../settings/settings.ts";
import type { Slice } from "../slices/model.ts";

const slowDetectionMs = 5000;

/** Options may come before their slice does, so only a likely slip is worth a word. */
function unknownSlices(settings: Settings, slices: readonly Slice[]): Problem[] {
  const names = slices.map(({ name }) => name);
  return [...settings.slices.keys()].flatMap((name) => {
    const hint = names.includes(name)
      ? ""
      : didYouMean(
          name,
          names.filter((known) => !settings.slices.has(known)),
        );
    return hint
      ? problem(
          "slice-unknown",
          { object: `Slice/${name}` },
          `The settings name a slice ${name}, and there is none.${hint}`,
        )
      : [];
  });
}

function wanAdvice(settings: Settings, { wans }: MultiWan): Problem[] {
  return wans.flatMap(({ name, device, enabled, unlisted, tracking }) => {
    const subject = interfaceSubject(device);
    if (unlisted)
      return problem(
        "wan-unlisted",
        subject,
        `${device} has a next hop but is not under wans, so it is closed and not used. List it under wans or lans.`,
      );
    const choseItsPace = settings.wans?.find((wan) => wan.device === device)?.track?.pace !== undefined;
    const ms = detectionMs(tracking);
    if (!enabled || choseItsPace || tracking.pace !== "mwan3" || ms <= slowDetectionMs) return [];
    const message = `With the mwan3 file's timers, a silent failure of ${name} takes up to ${Math.round(ms / 1000)} s to show. For about a second, set wans.${device}.track.pace to steady.`;
    return problem("tracking-slow", subject, message);
  });
}

export function adviceOn(settings: Settings, multiWan: MultiWan, slices: readonly Slice[]): Problem[] {
  return [...wanAdvice(settings, multiWan), ...unknownSlices(settings, slices)];
}
