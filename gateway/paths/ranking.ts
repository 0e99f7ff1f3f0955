// Which of a gateway's paths carries its traffic, and at what MTU.
import type { Course } from "./course.ts";
import { isMuchNarrower } from "./narrowness.ts";
import { standings } from "./report.ts";
import type { Uplinks } from "./uplinks.ts";

/** Keeps traffic from going to and fro between paths that are all down. */
const stayMs = 200;

/** Of the paths that are up. Both ends rank them by the same figures, and so choose the same. */
export function bestPath(courses: readonly Course[], uplinks: Uplinks, nowMs: number): Course | undefined {
  const rank = (course: Course): number => standings.indexOf(course.standing(nowMs));
  const cost = (course: Course): number => course.ownCost(uplinks) + (course.told?.cost ?? 0);
  return courses.filter(({ isUp }) => isUp).sort((one, other) => rank(one) - rank(other) || cost(one) - cost(other))[0];
}

/** With no path up, traffic takes one that something still comes by: the peer may just not answer probes. */
export function lastResort(courses: readonly Course[], active: Course | undefined): Course | undefined {
  const connected = courses.filter(({ watch }) => watch.isConnected);
  const heardMs = (course: Course): number => course.watch.liveness.heardMs + (course === active ? stayMs : 0);
  return connected.sort((one, other) => heardMs(other) - heardMs(one))[0];
}

/** The least of the paths', so that a connection that began on one fits the others, but for standbys that are much narrower. */
export function gatewayMtu(courses: readonly Course[], active: Course | undefined): number {
  return Math.min(...courses.map(({ mtu }) => mtu).filter((mtu) => !isMuchNarrower(mtu, active?.mtu ?? 0)));
}
