import { memoize } from "../collections/memoize.ts";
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

/**
 * Returns `KIND/NAMESPACE/NAME`. It is memoized so that maps get the same string each time, and need not hash it again.
 */
export const resourceKey = memoize(
  ({ kind, namespace, name }: Pick<Resource, "kind" | "namespace" | "name">): string => `${kind}/${namespace}/${name}`,
);
