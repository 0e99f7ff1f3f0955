// Finds the addresses of the pods that SdewanApplications select.
import { selectionKey, type PodSelection } from "../../cnf/sdewan/applications.ts";
import type { Address } from "../../native/net/address.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { Collections } from "../kube/collections.ts";
import { kindOf, type KubeObject } from "../kube/objects.ts";

const podKind = kindOf("v1", "Pod");
const keyPrefix = "selected/";

/**
 * Reduces a pod to its name, with its IPv4 address as `data`. A pod that has ended has none, as another pod may get it.
 * Nor has one on the node's network, whose address is the whole node's. A pod that is being deleted still sends, so it
 * keeps its address, and `deletionTimestamp` is left out.
 */
function trimPod({ metadata: { name, namespace }, spec, status }: KubeObject): KubeObject {
  const hasOwn = dig(spec, "hostNetwork") !== true && !["Succeeded", "Failed"].includes(digText(status, "phase") ?? "");
  const addresses = digList(status, "podIPs").flatMap((one) => field.ipv4Address.safeParse(dig(one, "ip")).data ?? []);
  return { metadata: { name, namespace }, data: hasOwn ? addresses[0] : undefined };
}

/** Keeps one watch for each selection, so the API server does the matching. */
export class SelectedPodWatch {
  private keys: string[] = [];

  constructor(private readonly collections: Collections) {}

  follow(selections: readonly PodSelection[]): void {
    const watched = new Map(
      selections.map((selection) => [
        keyPrefix + selectionKey(selection),
        { kind: podKind, ...selection, trim: trimPod },
      ]),
    );
    this.collections.keep(keyPrefix, watched);
    this.keys = [...watched.keys()];
  }

  /** Updates the collections' `lastGood` for `selectedPodsIn`. */
  read(): void {
    for (const key of this.keys) {
      // The state directory keeps these. Two past the limit show that it is passed, even if one is this pod.
      let room = limits.applicationPods + 2;
      this.collections.resources(key, (pod) => (pod.data !== undefined && room-- > 0 ? pod : undefined), "");
    }
  }
}

/**
 * Returns the entries of `SelectedPods`. It uses only what a source last read, so it also works while the API server is
 * unreachable, and in commands that do not connect to it.
 */
export function selectedPodsIn(lastGood: ReadonlyMap<string, Resource[]>): [string, Address[]][] {
  return [...lastGood].flatMap(([storeKey, pods]): [string, Address[]][] => {
    const key = storeKey.slice(storeKey.indexOf("/") + 1);
    if (!key.startsWith(keyPrefix)) return [];
    const addresses = pods.flatMap(({ body }) => field.ipv4Address.safeParse(dig(body, "data")).data ?? []);
    return [[key.slice(keyPrefix.length), addresses]];
  });
}
