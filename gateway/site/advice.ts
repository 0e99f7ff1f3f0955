// Inputs that work, but probably not as their author means them to.
import type { MultiWan } from "../../cnf/model.ts";
import { detectionMs } from "../../cnf/tracking/options.ts";
import { didYouMean } from "../../native/values/near-miss.ts";
import { interfaceSubject, problem, type Problem } from "../../native/values/problem.ts";
import type { Settings } from "../settings/settings.ts";
import type { Gateway, Slice } from "../slices/model.ts";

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

/** A slip in `peers` disables a pair without a word. */
function unknownPeers({ peers = [] }: Settings, gateways: readonly Gateway[]): Problem[] {
  const known = gateways.flatMap(({ peer }) => peer ?? []);
  const unlisted = known.filter((name) => !peers.includes(name));
  const wantsNone = unlisted.length > 0 && unlisted.length === known.length;
  return peers.flatMap((name) => {
    const hint = didYouMean(name, unlisted);
    return !known.includes(name) && (hint || wantsNone)
      ? problem(
          "peer-unknown",
          { object: "Site" },
          `The settings name a peer ${name}, and no gateway leads there.${hint}`,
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

export function adviceOn(
  settings: Settings,
  multiWan: MultiWan,
  slices: readonly Slice[],
  gateways: readonly Gateway[],
): Problem[] {
  return [...wanAdvice(settings, multiWan), ...unknownSlices(settings, slices), ...unknownPeers(settings, gateways)];
}
