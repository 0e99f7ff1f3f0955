// The mark on a Secret that ends all of its gateway's earlier keys.
import { createHash } from "node:crypto";
import { dig } from "../../native/parsing/dig.ts";

/** A site acts once on each new value, so a Secret may carry the mark on through later changes of keys. */
export const revocationAnnotation = "slicegate/revoked-at";

/** The annotation's value, by convention a time. Any value counts: refusing the Secret would leave the old keys in use. */
export function revocationMarkOf(secretBody: unknown): string | undefined {
  const mark = dig(secretBody, "metadata", "annotations", revocationAnnotation);
  return mark === undefined || typeof mark === "string" ? mark : JSON.stringify(mark);
}

/** Stands for the mark in the state directory, at a fixed size. */
export function revocationIdOf(secretBody: unknown): string | undefined {
  const mark = revocationMarkOf(secretBody);
  return mark === undefined ? undefined : createHash("sha256").update(mark).digest("hex").slice(0, 16);
}
