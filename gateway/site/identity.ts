import { purposeLabel, purposesIn } from "../../cnf/sdewan/reader.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { clustersIn } from "../slices/summary.ts";
import type { Inputs } from "../sources/inputs.ts";

/** Which of the resources are ours. */
export interface Identity {
  cluster?: string;
  purpose?: string;
}

/** What was inferred once stands while any resource names it: a stray file or a typo must not change who we are. */
function choose(
  flag: keyof Identity,
  given: string | undefined,
  former: string | undefined,
  named: readonly string[],
): [string | undefined, Problem[]] {
  const isKept = former !== undefined && (named.length === 0 || named.includes(former));
  const chosen = given ?? (isKept ? former : named.length === 1 ? named[0] : undefined);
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

export function chooseIdentity(
  given: Identity,
  inputs: Inputs,
  former: Identity,
): { identity: Identity; problems: Problem[] } {
  const [cluster, clusterProblems] = choose("cluster", given.cluster, former.cluster, clustersIn(inputs.resources));
  const [purpose, purposeProblems] = choose(
    "purpose",
    given.purpose ?? inputs.podLabels.get(purposeLabel),
    former.purpose,
    purposesIn(inputs.resources),
  );
  return { identity: { cluster, purpose }, problems: [...clusterProblems, ...purposeProblems] };
}
