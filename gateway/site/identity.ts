import { purposeLabel, purposesIn } from "../../cnf/sdewan/reader.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { clustersIn } from "../slices/summary.ts";
import type { Inputs } from "../sources/inputs.ts";

/** Which of the resources are ours. */
export interface Identity {
  cluster?: string;
  purpose?: string;
}

/**
 * Chooses the cluster or the purpose: the given one, else the previous one, else the only one that the resources name.
 * The previous one holds while any resource names it, so a stray file or a typo cannot change it.
 */
function choose(
  flag: keyof Identity,
  given: string | undefined,
  previous: string | undefined,
  named: readonly string[],
): [string | undefined, Problem[]] {
  const isKept = previous !== undefined && (named.length === 0 || named.includes(previous));
  const onlyNamed = named.length === 1 ? named[0] : undefined;
  const chosen = given ?? (isKept ? previous : onlyNamed);
  const others = named.filter((name) => name !== chosen);
  if (isKept && given === undefined && others.length > 0) {
    const message = `The resources for the ${flag} ${others.join(", ")} are not used, as this site has run those for ${previous}. Correct them, or set --${flag}.`;
    return [chosen, [problem(`${flag}-unknown`, { object: "Site" }, message, "warning")]];
  }
  if (named.length === 0 || named.includes(chosen ?? "")) return [chosen, []];
  const opening =
    chosen === undefined
      ? `The resources are for more than one ${flag}, so none is used`
      : `No resource is for the ${flag} ${chosen}`;
  const message = `${opening}. Set --${flag} to one of: ${named.join(", ")}.`;
  return [
    chosen,
    [problem(`${flag}-unknown`, { object: "Site" }, message, chosen === undefined ? "error" : "warning")],
  ];
}

/**
 * Returns the cluster and the SDEWAN purpose whose resources this site runs, with a problem if either is ambiguous or
 * matches no resource.
 */
export function chooseIdentity(
  given: Identity,
  inputs: Inputs,
  previous: Identity,
): { identity: Identity; problems: Problem[] } {
  const [cluster, clusterProblems] = choose("cluster", given.cluster, previous.cluster, clustersIn(inputs.resources));
  const [purpose, purposeProblems] = choose(
    "purpose",
    given.purpose ?? inputs.podLabels.get(purposeLabel),
    previous.purpose,
    purposesIn(inputs.resources),
  );
  return { identity: { cluster, purpose }, problems: [...clusterProblems, ...purposeProblems] };
}
