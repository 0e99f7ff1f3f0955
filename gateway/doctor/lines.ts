import type { DoctorContext } from "./context.ts";
import { findingsOf, type Finding } from "./finding.ts";

/** Tells the rate in use of each download and each adaptive line, from the daemon's status. */
export function checkLines({ status }: DoctorContext): Finding[] {
  return (status?.lines ?? []).flatMap(({ device, direction, statedKbps, rateKbps, floorKbps, state, reason }) => {
    // A problem says why a line is not shaped.
    if (rateKbps === undefined || (direction === "upload" && floorKbps === undefined)) return [];
    const { ok, warning } = findingsOf("wan", `${device} ${direction}`);
    const message = `It is shaped to ${rateKbps} of ${statedKbps} kbit/s: ${reason}.`;
    return state === "floor"
      ? warning(message, `If the line is often this slow, lower wans.${device}.adaptive.minPercent.`)
      : ok(message);
  });
}
