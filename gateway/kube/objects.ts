/** The API server vouches for the metadata. All else is whatever somebody wrote. */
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

export function kindOf(apiVersion: string, kind: string): Kind {
  const lower = kind.toLowerCase();
  return {
    kind,
    apiVersion,
    plural:
      lower.endsWith("y") && !lower.endsWith("ay")
        ? `${lower.slice(0, -1)}ies`
        : `${lower}${lower.endsWith("s") ? "es" : "s"}`,
  };
}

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

/** Kubernetes keeps whole seconds, and would hand back another text than we wrote. */
export function timestamp(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+/, "");
}
