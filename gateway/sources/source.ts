import type { Outcome } from "../../native/errors/problem.ts";
import type { Prefix } from "../../native/net/address.ts";
import type { Resource } from "../../native/parsing/resource.ts";

/** What the files say of which resources are wanted. */
export interface Scope {
  purpose?: string;
  onlySlices?: readonly string[];
  hasReach?: boolean;
  /** The hosts that `expose` entries lead to. */
  exposed?: readonly string[];
  inPod?: boolean;
}

/** A folder of files, the hub or this cluster. Their resources are treated alike. */
export interface ResourceSource {
  readonly kind: "folder" | "hub" | "cluster" | "stored";
  read(scope: Scope): Outcome<Resource[]>;
  /** Something could not be read, and nothing is known of what it held. */
  readonly isPartial: boolean;
  /** For the state directory. */
  readonly lastGood: ReadonlyMap<string, Resource[]>;
  /** Ranges of the cluster itself, which no slice may overlap. */
  readonly clusterNetworks?: readonly Prefix[];
}
