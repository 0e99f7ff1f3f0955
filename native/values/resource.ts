import type { Origin } from "./origin.ts";

/** A Kubernetes object from any source, with nothing checked but its identity. */
export interface Resource {
  kind: string;
  name: string;
  /** Empty if it has none. */
  namespace: string;
  labels: Readonly<Partial<Record<string, string>>>;
  /** The whole object. */
  body: unknown;
  origin: Origin;
}

export function resourceKey({ kind, namespace, name }: Pick<Resource, "kind" | "namespace" | "name">): string {
  return `${kind}/${namespace}/${name}`;
}
