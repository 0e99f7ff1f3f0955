// Chooses between a slice's options as they are written and those that ran last.
import type { Problem } from "../../../native/errors/problem.ts";
import { keptRunning } from "../../../native/parsing/last-good.ts";
import { problemAt, type Origin } from "../../../native/parsing/origin.ts";
import type { TopologyOptions } from "../../settings/topology.ts";
import { checkOptions, type CheckedOptions, type CheckContext } from "./check.ts";

export interface ChosenOptions {
  /** To remember as the last good ones. */
  options: TopologyOptions;
  checked: CheckedOptions;
  problems: Problem[];
}

/**
 * Returns the options to run. An edit that brings a new fault is refused whole, and `previous` stays in use. A fault
 * that `previous` has too, as when a peer has been removed, costs only its own entry, so it holds back no later edit.
 *
 * An `allow` list that is no longer written stays in use until `allowAll` is set.
 */
export function chooseOptions(
  written: TopologyOptions,
  previous: TopologyOptions | undefined,
  context: CheckContext,
  origin: Origin,
): ChosenOptions {
  const place = ["slices", context.slice.name];
  const keepsAllow = previous?.allow !== undefined && !written.allow && !written.allowAll;
  const options = keepsAllow ? { ...written, allow: previous.allow } : written;
  const checked = checkOptions(options, context);
  const kept = `allow has been removed, and its last list stays in use. Write it again, or set allowAll: true to let peers open anything.`;
  const problems = [
    ...(keepsAllow ? [problemAt("allow-removed", origin, place, kept)] : []),
    ...checked.faults.map(({ code, path, message }) => problemAt(code, origin, [...place, ...path], message)),
  ];
  if (!previous || checked.faults.length === 0) return { options, checked, problems };

  const fallback = checkOptions(previous, context);
  const known = new Set(fallback.faults.map(({ key }) => key));
  return checked.faults.every(({ key }) => known.has(key))
    ? { options, checked, problems }
    : { options: previous, checked: fallback, problems: problems.map(keptRunning) };
}
