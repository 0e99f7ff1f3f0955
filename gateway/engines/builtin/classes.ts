import { commands, type Policy } from "../../../native/channel/messages.ts";
import type { MultipathMode } from "../../slices/classes.ts";
import type { SliceClasses } from "../engine.ts";

/** `failover` and `balance` are a matter of routes. The data channel sends their packets once, on the path that they come by. */
function modeOf(multipath: MultipathMode): Policy["mode"] {
  return multipath === "resend" || multipath === "duplicate" ? multipath : "once";
}

/** Returns the commands that give a data channel the slice's mode and classes. */
export function classCommands({ multipath, classes }: SliceClasses): Buffer[] {
  return [
    ...classes.map(({ multipath: own, onMetered, fastLane, filter }) =>
      commands.addClass({ mode: modeOf(own), onMetered, isFast: fastLane }, [
        filter.protocols,
        filter.sources,
        filter.sourcePorts,
        filter.destinations,
        filter.destinationPorts,
        filter.dscps,
      ]),
    ),
    commands.useClasses({ mode: modeOf(multipath), onMetered: "withinBudget", isFast: false }),
  ];
}
