// Picks our SDEWAN resources, puts them in order, and checks each one's spec.
import * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import type { Outcome, Problem, ProblemCode, Severity } from "../../native/errors/problem.ts";
import { decode } from "../../native/parsing/decode.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import { problemAt, type FieldPath, type Origin } from "../../native/parsing/origin.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";

export const supportedKinds = [
  "Mwan3Policy",
  "Mwan3Rule",
  "CNFRoute",
  "CNFRouteRule",
  "CNFNAT",
  "CNFService",
  "CNFLocalService",
  "CNFHubSite",
  "SdewanApplication",
  "FirewallZone",
  "FirewallForwarding",
  "FirewallRule",
  "NetworkFirewallRule",
  "FirewallSNAT",
  "FirewallDNAT",
  "IpsecProposal",
  "IpsecHost",
  "IpsecSite",
] as const;
const ipsecKinds = ["IpsecHost", "IpsecSite"] as const;
/** These are no input: the daemon writes them. */
export const unsupportedKinds = ["CNFStatus"];
type Kind = (typeof supportedKinds)[number];

export const purposeLabel = "sdewanPurpose";
const orderAnnotation = "slicegate/order";

const envelope = z.looseObject({ spec: z.unknown().optional() });
const ordering = z.looseObject({
  metadata: z.looseObject({
    creationTimestamp: z.string().default(""),
    annotations: z
      .looseObject({ [orderAnnotation]: z.number({ error: "a number; lower comes first" }).default(0) })
      .prefault({}),
  }),
});

export interface Spec<Fields> {
  name: string;
  resource: Resource;
  origin: Origin;
  fields: Fields;
}

const sdewanKinds = new Set([...supportedKinds, ...unsupportedKinds]);

function isSdewan({ kind }: Resource): boolean {
  return sdewanKinds.has(kind);
}

export function isIpsec({ kind }: Resource): boolean {
  return ipsecKinds.some((known) => known === kind);
}

export function purposesIn(resources: readonly Resource[]): string[] {
  return distinct(resources.filter(isSdewan).map(({ labels }) => labels[purposeLabel]))
    .filter((purpose) => purpose !== undefined)
    .sort();
}

export function specOf({ body, origin }: Resource): unknown {
  return decode(envelope, body, origin, "warn").value?.spec ?? {};
}

const placeOf = readOnce((resource: Resource) => {
  const { value, problems } = decode(ordering, resource.body, resource.origin, "warn");
  const created = value?.metadata.creationTimestamp ?? "";
  // A timestamp has whole seconds, and an API server lists in no promised order.
  const age = created === "" ? "~" : `${created} ${resource.key}`;
  return { resource, order: value?.metadata.annotations[orderAnnotation] ?? 0, age, problems };
});

/** By the order annotation, then by age as upstream has it. Resources with no age keep their order in the files. */
function inOrder(resources: readonly Resource[]): Required<Outcome<Resource[]>> {
  const places = resources.map(placeOf);
  const problems = places.filter((place) => place.problems.length > 0).flatMap((place) => place.problems);
  places.sort((one, other) => one.order - other.order || (one.age < other.age ? -1 : Number(one.age > other.age)));
  return { value: places.map(({ resource }) => resource), problems };
}

/** The kinds that share a schema, and how to read one's spec. */
export interface Specs<Fields> {
  kinds: readonly string[];
  read: (resource: Resource) => Outcome<Fields>;
}

/** Call it at the top of a module, so that each resource is read once. */
export function specsOf<Fields>(kinds: readonly Kind[], schema: z.ZodType<Fields>): Specs<Fields> {
  const whole = z.looseObject({ spec: schema });
  const read = readOnce(({ body, origin }) => {
    // An unknown field could narrow a rule, so ignoring it could open more than was asked.
    const { value, problems } = decode(whole, body, origin, "refuse");
    return { value: value?.spec, problems };
  });
  return { kinds, read };
}

export class SdewanReader {
  readonly problems: Problem[] = [];
  private readonly resources: Resource[];

  constructor(
    all: readonly Resource[],
    purpose: string | undefined,
    private readonly lastGood: LastGood<Resource[]>,
  ) {
    const sdewan = all.filter(isSdewan);
    for (const resource of sdewan) {
      const { origin, labels, kind } = resource;
      const label = labels[purposeLabel];
      if (unsupportedKinds.includes(kind) && (label ?? purpose) === purpose) {
        const message = `the daemon writes the ${kind}, and reads none. Remove it from the files.`;
        this.problems.push(problemAt("kind-unsupported", origin, ["kind"], message));
      } else if (label === undefined && !isIpsec(resource)) {
        this.problems.push(
          problemAt(
            "purpose-unknown",
            origin,
            ["metadata"],
            `it has no ${purposeLabel} label, so no gateway uses it. Add one.`,
          ),
        );
      }
    }
    // An IPsec resource with no label may be meant for us, and can only close.
    const isOurs = (resource: Resource): boolean =>
      resource.labels[purposeLabel] === undefined ? isIpsec(resource) : resource.labels[purposeLabel] === purpose;
    const ordered = inOrder(sdewan.filter(isOurs));
    this.resources = ordered.value;
    this.problems.push(...ordered.problems);
  }

  /** For a reader that checks the specs itself. */
  ofKinds(kinds: readonly Kind[]): Resource[] {
    return this.resources.filter(({ kind }) => kinds.some((wanted) => wanted === kind));
  }

  report(
    code: ProblemCode,
    { origin }: Pick<Resource, "origin">,
    path: FieldPath,
    message: string,
    severity?: Severity,
  ): void {
    this.problems.push(problemAt(code, origin, ["spec", ...path], message, severity));
  }

  /** Puts specs of several kinds in the order of their resources. */
  sorted<Fields>(specs: readonly Spec<Fields>[]): Spec<Fields>[] {
    const places = new Map(this.resources.map((resource, place) => [resource, place]));
    return specs.toSorted((one, other) => (places.get(one.resource) ?? 0) - (places.get(other.resource) ?? 0));
  }

  /**
   * A bad resource gives way to its last good version. `rescue` may put something in its place: it is given the
   * bad resource and that version, if there is one. A version with `faultsIn` is used only if there is no other.
   */
  read<Fields>(
    { kinds, read }: Specs<Fields>,
    rescue?: (bad: Resource, former: Fields | undefined) => Fields | undefined,
    faultsIn: (fields: Fields, origin: Origin) => Problem[] = () => [],
  ): Spec<Fields>[] {
    return this.resources
      .filter(({ kind }) => kinds.includes(kind))
      .map((resource) => {
        const current = read(resource);
        const kept = this.lastGood.read(resource.key, { value: [resource], problems: [] }, ([version = resource]) => {
          const outcome = read(version);
          const faults = outcome.value === undefined ? [] : faultsIn(outcome.value, version.origin);
          return faults.length > 0 ? { problems: faults } : outcome;
        });
        const rescued = (): Fields | undefined => (rescue ? rescue(resource, kept.value) : kept.value);
        const fields = current.value === undefined ? rescued() : (kept.value ?? current.value);
        this.problems.push(...(fields === kept.value || current.value !== undefined ? kept : current).problems);
        return fields === undefined ? undefined : { name: resource.name, resource, origin: resource.origin, fields };
      })
      .filter((spec) => spec !== undefined);
  }
}
