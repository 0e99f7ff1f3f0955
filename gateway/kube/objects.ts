/** A Kubernetes object. The API server validates the metadata; all other fields are unchecked input. */
export interface KubeObject {
  metadata: {
    name: string;
    namespace?: string;
    uid?: string;
    resourceVersion?: string;
    generation?: number;
    creationTimestamp?: string;
    deletionTimestamp?: string;
    labels?: Partial<Record<string, string>>;
    annotations?: Partial<Record<string, string>>;
    finalizers?: string[];
    managedFields?: unknown;
  };
  spec?: unknown;
  status?: unknown;
  data?: unknown;
}

export interface Kind {
  kind: string;
  apiVersion: string;
  plural: string;
}

function pluralOf(word: string): string {
  if (word.endsWith("y") && !word.endsWith("ay")) return `${word.slice(0, -1)}ies`;
  return word.endsWith("s") ? `${word}es` : `${word}s`;
}

export function kindOf(apiVersion: string, kind: string): Kind {
  return { kind, apiVersion, plural: pluralOf(kind.toLowerCase()) };
}

/** The URL path of a collection, or of one object if `name` is given. */
export function pathOf({ apiVersion, plural }: Kind, namespace?: string, name?: string): string {
  const steps = [...(namespace ? ["namespaces", namespace] : []), plural, ...(name ? [name] : [])];
  return `${apiVersion.includes("/") ? "/apis" : "/api"}/${apiVersion}/${steps.map(encodeURIComponent).join("/")}`;
}

export function keyOf({ metadata: { namespace = "", name } }: KubeObject): string {
  return `${namespace}/${name}`;
}

/** Undefined if the annotation is absent or no JSON. */
export function jsonAnnotation(object: KubeObject | undefined, key: string): unknown {
  const text = object?.metadata.annotations?.[key];
  try {
    return text === undefined ? undefined : JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** An RFC 3339 time in whole seconds. Kubernetes drops fractions, so a finer time would not read back as written. */
export function timestamp(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+/, "");
}
