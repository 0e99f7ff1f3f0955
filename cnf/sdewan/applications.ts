// SdewanApplication: the traffic of the pods that it selects is routed by table 40.
import * as z from "zod";
import type { Problem } from "../../native/errors/problem.ts";
import { prefixFrom, type Address } from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { grouped } from "../../native/parsing/extent.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { DeviceFinder } from "./devices.ts";
import { specsOf, type SdewanReader } from "./reader.ts";
import type { UsersRouting } from "./routes.ts";
import { cnfTable } from "./schemas.ts";

// These checks also keep users' text from changing the meaning of the selector that it is joined into.
const labelKey = z.string().refine(field.isQualifiedName, { error: "a label's key such as app" });
const labelValue = z.string().refine(field.isLabelValue, { error: "a label's value" });
const expression = z
  .object({
    key: labelKey,
    operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]),
    values: z.array(labelValue).default([]),
  })
  .refine(({ operator, values }) => operator.endsWith("In") === values.length > 0, {
    error: "values with In and NotIn, and none with Exists and DoesNotExist",
  });
const schema = z.object({
  podSelector: z.object({
    matchLabels: z.record(labelKey, labelValue).default({}),
    matchExpressions: z.array(expression).default([]),
  }),
  appNamespace: field.dnsLabel.optional(),
  servicePort: z.string().optional(),
  cnfPort: z.string().optional(),
});

const applicationSpecs = specsOf(["SdewanApplication"], schema);

/** The pods to watch for one application. */
export interface PodSelection {
  /** Undefined for all namespaces. */
  namespace: string | undefined;
  /** As the API server takes it. Empty for all pods. */
  labelSelector: string;
}

/** The addresses of the pods, by `selectionKey`. A selection that has never been listed has no entry. */
export type SelectedPods = ReadonlyMap<string, Address[]>;

export interface Applications {
  rules: UsersRouting["rules"];
  selections: PodSelection[];
  /** Only a daemon may report these, as `check` sees no pods. */
  daemonAdvice: Problem[];
}

export function selectionKey({ namespace = "", labelSelector }: PodSelection): string {
  return `${namespace}/${labelSelector}`;
}

function selectorText({ matchLabels, matchExpressions }: z.infer<typeof schema>["podSelector"]): string {
  const terms = matchExpressions.map(({ key, operator, values }) => {
    if (operator === "Exists") return key;
    return operator === "DoesNotExist" ? `!${key}` : `${key} ${operator.toLowerCase()} (${values.join()})`;
  });
  return [...Object.entries(matchLabels).map(([key, value]) => `${key}=${value}`), ...terms].sort().join();
}

/** `pods` is undefined if the daemon has no access to a cluster's API. */
export function readApplications(
  reader: SdewanReader,
  finder: DeviceFinder,
  claim: Claim,
  pods: SelectedPods | undefined,
): Applications {
  const rules = new Map<Address, UsersRouting["rules"][number]>();
  const selections: PodSelection[] = [];
  const daemonAdvice: Problem[] = [];
  const priority = rulePriority(claim, "applications");
  for (const spec of reader.read(applicationSpecs)) {
    const { origin, fields } = spec;
    for (const key of ["servicePort", "cnfPort"] as const)
      if (fields[key] !== undefined)
        reader.report("option-unsupported", spec, [key], "it has no effect, as in the CNF. Use a CNFService.");
    if (selections.length === limits.applications) {
      const message = `at most ${limits.applications} SdewanApplications are used, and this one is past that.`;
      reader.report("limit-exceeded", spec, [], message);
      continue;
    }
    const selection = { namespace: fields.appNamespace, labelSelector: selectorText(fields.podSelector) };
    selections.push(selection);
    // A rule for this pod's own address would send its calls to the API server into the tunnels.
    const { mainAddress } = finder;
    const addresses = pods?.get(selectionKey(selection))?.filter((address) => address !== mainAddress);
    if (!pods || addresses?.length === 0) {
      const message = pods
        ? "it selects no pod that has an address. Check it and appNamespace."
        : "the daemon has no access to a cluster's API, so it selects no pod. Give --kubeconfig, or use a CNFRouteRule.";
      daemonAdvice.push(problemAt("rule-ineffective", origin, ["spec", "podSelector"], message));
    }
    const added = (addresses ?? []).filter((address) => !rules.has(address));
    const room = limits.applicationPods - rules.size;
    for (const address of added.slice(0, room))
      rules.set(address, { family: 4, priority, from: prefixFrom(address), action: cnfTable, origin });
    if (added.length > room) {
      const message = `at most ${grouped(limits.applicationPods)} pods of all SdewanApplications are routed, and some of this one's are not. Use a CNFRouteRule for their subnet.`;
      reader.report("limit-exceeded", spec, ["podSelector"], message);
    }
  }
  return { rules: [...rules.values()], selections, daemonAdvice };
}
