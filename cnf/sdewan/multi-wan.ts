import type * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import { incremental } from "../../native/collections/incremental.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import { noIntent, type RoutingIntent, type RuleIntent } from "../intent.ts";
import { ruleIntent } from "../uci/mwan3.ts";
import { specsOf, type SdewanReader, type Spec } from "./reader.ts";
import * as schemas from "./schemas.ts";

const policySpecs = specsOf(["Mwan3Policy"], schemas.mwan3Policy);
const ruleSpecs = specsOf(["Mwan3Rule"], schemas.mwan3Rule);

const ruleOf = incremental(
  ({ name, origin, fields }: Spec<z.infer<typeof schemas.mwan3Rule>>): RuleIntent => ({
    ...ruleIntent(name, origin, ["spec"], fields),
    policy: { name: fields.policy, origin, path: ["spec", "policy"] },
  }),
  ({ resource }) => resource.key,
);

export function readRoutingIntent(reader: SdewanReader): RoutingIntent {
  const all = reader.read(policySpecs);
  const policies = distinct(all, ({ name }) => name);
  for (const { name, origin } of all.filter((policy) => !policies.includes(policy))) {
    reader.problems.push(
      problemAt(
        "resource-duplicate",
        origin,
        [],
        `another namespace has a Mwan3Policy ${name}, which is the one in use. Rename one.`,
      ),
    );
  }
  return {
    ...noIntent,
    policies: policies.map(({ name, origin, fields }) => ({
      name,
      origin,
      path: [],
      lastResort: "unreachable",
      members: fields.members.map(({ network, metric, weight }, index) => ({
        name: network,
        origin,
        path: ["spec", "members", index, "network"],
        metric,
        weight,
      })),
    })),
    rules: reader.read(ruleSpecs).map((spec) => ruleOf(spec)),
  };
}
