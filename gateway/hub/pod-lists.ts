import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { dig } from "../../native/parsing/dig.ts";
import type { KubeObject } from "../kube/objects.ts";
import type { AppPod } from "../status/types.ts";

/** A slice's `connectedAppPods`, beside one version of its WorkerSliceConfig. */
interface PodList {
  pods: readonly AppPod[] | undefined;
  config: KubeObject;
  entries: object[];
  digest: string;
  isOnHub: boolean;
}

function listPods(pods: readonly AppPod[] | undefined, config: KubeObject): PodList {
  const entries = (pods ?? []).map((pod) => ({
    podName: pod.name,
    podNamespace: pod.namespace,
    ...(pod.podIp === undefined ? {} : { podIp: pod.podIp }),
    nsmIp: pod.address,
    ...(pod.interface === undefined ? {} : { nsmInterface: pod.interface }),
  }));
  const isOnHub = isDeepStrictEqual(dig(config.status, "connectedAppPods"), entries);
  return { pods, config, entries, digest: hash("sha256", JSON.stringify(entries)), isOnHub };
}

/** A slice may have thousands of pods. So a round compares them with the hub only if either has changed since the last. */
export class PodLists {
  /** By the name of the WorkerSliceConfig. */
  private last = new Map<string, PodList>();
  private current = new Map<string, PodList>();

  compare(pods: readonly AppPod[] | undefined, config: KubeObject): PodList {
    const { name } = config.metadata;
    const last = this.last.get(name);
    const list = last?.config === config && last.pods === pods ? last : listPods(pods, config);
    this.current.set(name, list);
    return list;
  }

  endRound(): void {
    this.last = this.current;
    this.current = new Map();
  }
}
