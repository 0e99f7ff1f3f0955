import { distinct } from "../../native/collections/diff.ts";
import type { IpsecTunnelStatus } from "../status/types.ts";
import { subjectKey, trackOf, wanSubject, type Fault } from "./model.ts";

/** A tunnel that has not worked since it was added has this long to come up. */
const startingMs = 15_000;
/** A change of WAN or of the resource takes a tunnel down for a moment. */
const plannedMs = 3000;
/** Dead peer detection takes this long to notice a silent peer. */
const detectionMs = 35_000;

/** Finds the IPsec tunnels' faults in a series of statuses. */
export class IpsecFaults {
  /** For each tunnel that has worked: the devices that it was last up on. */
  private lastWans = new Map<string, string[] | undefined>();

  review(tunnels: readonly IpsecTunnelStatus[]): Fault[] {
    const former = this.lastWans;
    this.lastWans = new Map();
    return tunnels.flatMap(({ object, name, namespace, state, fault, reason, peers }): Fault[] => {
      const subject = { object, name, namespace };
      const key = subjectKey(subject);
      const wans = state === "up" ? distinct(peers.flatMap(({ wan }) => wan ?? [])) : former.get(key);
      this.lastWans.set(key, wans);
      if (state !== "down" && state !== "degraded") return [];
      const isByWan = fault === "wan-offline" || fault === "no-answer";
      return [
        {
          track: trackOf("down", subject),
          kind: "down",
          subject,
          // What follows the first sentence is advice.
          cause: `${state === "degraded" ? "in part: " : ""}${reason?.split(". ")[0] ?? state}`,
          harm: "unaffected",
          isLosing: true,
          leastMs: wans ? plannedMs : startingMs,
          explainedBy: isByWan ? (wans ?? []).map((device) => [trackOf("down", wanSubject(device))]) : [],
          leadMs: detectionMs,
        },
      ];
    });
  }
}
