import type { Origin } from "./origin.ts";

/** A Kubernetes object from any source, with nothing checked but its identity. */
export interface Resource {
  kind: string;
  name: string;
  /** Empty if it has none. */
  namespace: string;
  /** Its `resourceKey`. */
  key: string;
  labels: Readonly<Partial<Record<string, string>>>;
  /** The whole object. */
  body: unknown;
  origin: Origin;
}

/** Returns `KIND/NAMESPACE/NAME`. */
export function resourceKey({ kind, namespace, name }: Pick<Resource, "kind" | "namespace" | "name">): string {
  return `${kind}/${namespace}/${name}`;
}

/**
 * Wraps a function that checks or decodes one resource, and looks at nothing else, so that it reads each only once. A
 * resource never changes: an edit makes a new one. So the result cannot be stale, holds across audits, and is freed with
 * its resource. Callers share it, and must not change it. For all that joins several inputs, use `incremental`.
 */
export function readOnce<Value extends object>(read: (resource: Resource) => Value): (resource: Resource) => Value {
  const readings = new WeakMap<Resource, Value>();
  return (resource) => {
    const known = readings.get(resource);
    if (known) return known;
    const value = read(resource);
    readings.set(resource, value);
    return value;
  };
}
