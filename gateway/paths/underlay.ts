import type { Address } from "../../native/net/address.ts";

/** What a tunnel runs over: one of our WANs, by its number, and at a client one of the server's addresses. */
export interface Underlay {
  wan?: number;
  address?: Address;
}

/** Equal for equal underlays, so it serves to compare them and as a map's key. */
export function underlayKey(underlay: Underlay | undefined): string {
  return `${underlay?.wan ?? ""} ${underlay?.address ?? ""}`;
}
