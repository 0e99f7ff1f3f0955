import type { Outcome } from "../../native/errors/problem.ts";
import type { Prefix } from "../../native/net/address.ts";
import type { Resource } from "../../native/parsing/resource.ts";

/** Which resources are wanted, according to the flags and the input files. */
export interface Scope {
  purpose?: string;
  onlySlices?: readonly string[];
  hasReach?: boolean;
  /** The hosts that `expose` entries lead to. */
  exposed?: readonly string[];
  inPod?: boolean;
  /** What the sources before this one have given. */
  earlier?: readonly Resource[];
}

/** A folder of files, the hub or this cluster. Their resources are treated alike. */
export interface ResourceSource {
  readonly kind: "folder" | "hub" | "cluster" | "stored";
  /** Returns the current resources, or no value if the source has nothing usable. */
  read(scope: Scope): Outcome<Resource[]>;
  /** Something could not be read, and nothing is known of what it held. */
  readonly isPartial: boolean;
  /** The resources to store in the state directory. */
  readonly lastGood: ReadonlyMap<string, Resource[]>;
  /** Ranges of the cluster itself, which no slice may overlap. */
  readonly clusterNetworks?: readonly Prefix[];
}
