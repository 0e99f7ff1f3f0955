import { digText } from "../../native/parsing/dig.ts";
import type { OwnerReference } from "../kube/account.ts";
import { ApiError, type KubeApi } from "../kube/api.ts";
import { kindOf, pathOf, type Kind } from "../kube/objects.ts";

const rbacVersion = "rbac.authorization.k8s.io/v1";
const deploymentKind = kindOf("apps/v1", "Deployment");
/** An owner that has been replaced would have each new object deleted, so none is believed for long. */
const ownerLifeMs = 10_000;

/** The chart's release that this pod is part of. */
export class Release {
  private readonly owners = new Map<string, { owner: Promise<OwnerReference | undefined>; untilMs: number }>();

  /** `name` is the Deployment's. */
  constructor(
    private readonly api: KubeApi,
    private readonly namespace: string,
    private readonly name: string,
  ) {}

  /**
   * Returns the binding that lets the daemon write in a namespace. As the owner of what is written there, it takes all
   * that with it when it goes, which is when the daemon could no longer delete it.
   */
  ownerIn(namespace: string): Promise<OwnerReference | undefined> {
    const known = this.owners.get(namespace);
    if (known && performance.now() < known.untilMs) return known.owner;
    const owner = this.binding(kindOf(rbacVersion, "RoleBinding"), namespace).then(
      (found) => found ?? this.binding(kindOf(rbacVersion, "ClusterRoleBinding")),
    );
    this.owners.set(namespace, { owner, untilMs: performance.now() + ownerLifeMs });
    owner.catch(() => this.owners.delete(namespace));
    return owner;
  }

  /**
   * Whether the release is being uninstalled, and not only its pod replaced. Its Deployment goes before the pod is told
   * to stop, and its account or its roles may have gone by then too. An API server that is away proves nothing.
   */
  async isGone(signal: AbortSignal): Promise<boolean> {
    try {
      const deployment = await this.api.call(
        "GET",
        pathOf(deploymentKind, this.namespace, this.name),
        undefined,
        signal,
      );
      return digText(deployment, "metadata", "deletionTimestamp") !== undefined;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      return [401, 403, 404].includes(error.status);
    }
  }

  private async binding(kind: Kind, namespace?: string): Promise<OwnerReference | undefined> {
    const name = `${this.name}.${this.namespace}.imports`;
    try {
      const uid = digText(await this.api.call("GET", pathOf(kind, namespace, name)), "metadata", "uid");
      return uid === undefined ? undefined : { apiVersion: kind.apiVersion, kind: kind.kind, name, uid };
    } catch (error) {
      if (error instanceof ApiError && [403, 404].includes(error.status)) return undefined;
      throw error;
    }
  }
}
