// Keeps closed the ranges that a LAN or an attachment has reached through a slice, once the slice or the setting has
// gone. Its hosts go on sending there, and that would leave by a WAN in clear text.
import { distinct } from "../../../native/collections/diff.ts";
import { interfaceSubject, problem, type Problem } from "../../../native/errors/problem.ts";
import { without, type Prefix } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { unshaped } from "../../../tc/profile.ts";
import type { TopologyOptions } from "../../settings/topology.ts";
import { noClasses } from "../classes.ts";
import type { Slice } from "../model.ts";
import { guessedSubnet } from "../slice-config.ts";
import { isRoutable } from "./check.ts";

/** Ranges that some devices have reached through a slice. They are stored. */
export interface GuardedRanges {
  slice: string;
  devices: DeviceName[];
  ranges: Prefix[];
}

export interface GuardInputs {
  previous: readonly GuardedRanges[];
  slices: readonly Slice[];
  /** For each slice that runs, the routes that it carries or has carried. */
  carried: ReadonlyMap<string, readonly Prefix[]>;
  /** The options as written, of the slices that this daemon is to run. */
  written: ReadonlyMap<string, TopologyOptions>;
  /** What other placeholders keep closed already. */
  closed: readonly Prefix[];
  /** What this host needs, and so must stay open. */
  reserved: readonly Prefix[];
  released: readonly DeviceName[];
  howToRelease(device: DeviceName): string;
}

export interface ResolvedGuards {
  /** Placeholders, which close the ranges that no slice does. */
  slices: Slice[];
  problems: Problem[];
  memory: GuardedRanges[];
}

function inUse({ name, subnet, attachment, topology }: Slice, routes: readonly Prefix[] = []): GuardedRanges {
  const lans = topology?.shares.flatMap(({ devices }) => devices) ?? [];
  return {
    slice: name,
    devices: distinct([...(attachment && routes.length > 0 ? [attachment] : []), ...lans]),
    ranges: [...(lans.length > 0 ? [subnet] : []), ...routes],
  };
}

/** Returns what the settings tell of a slice that is not there, for a host that has nothing stored. */
function expectedRanges({ share, routes }: TopologyOptions): Prefix[] {
  return [
    ...share.flatMap(({ as }) => (as ? guessedSubnet(as) : [])),
    ...Object.values(routes).flat().filter(isRoutable),
  ];
}

/**
 * Returns placeholders for the ranges that were in use and that no slice closes now. A range opens once every device
 * that used it has been released.
 */
export function resolveGuards(inputs: GuardInputs): ResolvedGuards {
  const { previous, slices, carried, written, released } = inputs;
  const current = slices.map((slice) => inUse(slice, carried.get(slice.name)));
  const holes = [...inputs.reserved, ...inputs.closed, ...slices.flatMap(({ closedRanges }) => closedRanges)];
  const problems: Problem[] = [];
  const memory: GuardedRanges[] = [];
  const placeholders: Slice[] = [];

  for (const name of distinct([
    ...current.map(({ slice }) => slice),
    ...previous.map(({ slice }) => slice),
    ...written.keys(),
  ])) {
    const now = current.find(({ slice }) => slice === name);
    const before = previous.find(({ slice }) => slice === name);
    const waiting = before?.devices.filter((device) => !released.includes(device)) ?? [];
    const left = waiting.length > 0 ? (before?.ranges.filter((range) => !now?.ranges.includes(range)) ?? []) : [];
    const devices = distinct([...(now?.devices ?? []), ...(left.length > 0 ? waiting : [])]);
    const ranges = [...(now?.ranges ?? []), ...left];
    if (ranges.length > 0) memory.push({ slice: name, devices, ranges });

    const stale = left.filter((range) => without(range, holes).length > 0);
    const options = written.get(name);
    const expected = options && !carried.has(name) && !before ? expectedRanges(options) : [];
    const closedRanges = distinct([...stale, ...expected].flatMap((range) => without(range, holes)));
    const [subnet] = closedRanges;
    if (subnet)
      placeholders.push({
        name: `${name}//`,
        subject: { object: `Slice/${name}` },
        subnet,
        qos: unshaped,
        closedRanges,
        ...noClasses,
      });
    for (const device of stale.length > 0 ? waiting : []) {
      const message = `${device} reached ${stale.join(", ")} through slice ${name}, which no longer carries that, so it stays unreachable. Restore it or, to let that traffic leave by the WANs in clear text, ${inputs.howToRelease(device)}.`;
      problems.push(problem("device-closed", interfaceSubject(device), message));
    }
  }
  return { slices: placeholders, problems, memory };
}
