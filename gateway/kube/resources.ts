import * as z from "zod";
import { supportedKinds, unsupportedKinds } from "../../cnf/sdewan/reader.ts";
import { refusal, type Outcome, type Problem } from "../../native/errors/problem.ts";
import { decode } from "../../native/parsing/decode.ts";
import { excessOf } from "../../native/parsing/extent.ts";
import { nearMiss } from "../../native/parsing/near-miss.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import { parseDocuments, type ParsedDocument } from "../../native/parsing/yaml-documents.ts";

/** Starts the keys of `lastGood` that are an API server's and not a file's. */
export const apiKeyPrefix = "api:";

const readKinds = [
  "WorkerSliceGateway",
  "WorkerSliceConfig",
  "Secret",
  "Network",
  "ProviderNetwork",
  ...supportedKinds,
  ...unsupportedKinds,
];

/** Of these, the daemon keeps an extract under `data` in its state directory. In users' files they mean nothing. */
const extractedKinds = ["Node", "ServiceCIDR", "Service", "EndpointSlice", "Pod"];

/** Any other kind of these API groups was put here to have an effect, and so is reported. */
const ownGroups = ["batch.sdewan.akraino.org", "networking.kubeslice.io", "multicluster.x-k8s.io"];

const maxProblems = 100;

const envelope = z.looseObject({
  kind: z.string(),
  apiVersion: z.string().default(""),
  items: z.array(z.unknown()).optional(),
  data: z.unknown().optional(),
});

const identity = z.looseObject({
  metadata: z.looseObject({
    name: z.string().min(1, { error: "a name" }),
    namespace: z.string().default(""),
    labels: z.record(z.string(), z.coerce.string()).default({}),
  }),
});

/** The resources in one document: the document itself, a List's items, or none if we do not read its kind. */
export function toResources({ value, locate }: ParsedDocument, file: string): Outcome<Resource[]> {
  const fileOrigin = { object: `File/${file}`, locate };
  const outer = decode(envelope, value, fileOrigin, "warn");
  if (!outer.value) return { problems: outer.problems };
  const { kind: written, apiVersion, items } = outer.value;

  if (/list$/i.test(written)) {
    const parts = (items ?? []).map((item, index) =>
      toResources({ value: item, locate: (path) => locate(["items", index, ...path]) }, file),
    );
    return { value: parts.flatMap((part) => part.value ?? []), problems: parts.flatMap((part) => part.problems) };
  }

  const kind =
    extractedKinds.includes(written) && outer.value.data !== undefined ? written : nearMiss(written, readKinds);
  if (!kind) {
    const message = `${written} is not supported, and has no effect.`;
    const isMeantForUs = ownGroups.some((group) => apiVersion.startsWith(`${group}/`));
    return { value: [], problems: isMeantForUs ? [problemAt("kind-unsupported", fileOrigin, ["kind"], message)] : [] };
  }
  if (kind.toLowerCase() !== written.toLowerCase()) {
    return refusal(
      problemAt("value-invalid", fileOrigin, ["kind"], `unknown kind "${written}". Did you mean "${kind}"?`),
    );
  }
  const excess = excessOf(value);
  if (excess) return refusal(problemAt("limit-exceeded", fileOrigin, [], excess));
  const named = decode(identity, value, fileOrigin, "warn");
  if (!named.value) return { problems: named.problems };
  const { name, namespace, labels } = named.value.metadata;
  const origin = { object: `${kind}/${name}`, namespace, locate };
  const key = resourceKey({ kind, namespace, name });
  return { value: [{ kind, name, namespace, key, labels, body: value, origin }], problems: [] };
}

/** Parses a YAML or JSON file of Kubernetes resources. Bad input gives problems, at most `maxProblems` of them. */
export function parseResourceFile(text: string, file: string): { resources: Resource[]; problems: Problem[] } {
  const { documents, problems } = parseDocuments(text, file);
  const parts = documents.map((document) => toResources(document, file));
  return {
    resources: parts.flatMap(({ value }) => value ?? []),
    // Errors come first so that the limit never drops them all: an error is what keeps the file's last good version
    // running.
    problems: [...problems, ...parts.flatMap((part) => part.problems)]
      .sort((one, other) => Number(other.severity === "error") - Number(one.severity === "error"))
      .slice(0, maxProblems),
  };
}
