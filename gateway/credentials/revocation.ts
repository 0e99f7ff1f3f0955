// The revocation mark: an annotation on a Secret that revokes all of its gateway's earlier keys.
import { createHash } from "node:crypto";
import { dig } from "../../native/parsing/dig.ts";

/** A site acts only once on each new value, so the annotation may stay on the Secret through later changes of keys. */
export const revocationAnnotation = "slicegate/revoked-at";

/**
 * Returns the annotation's value, by convention a time. Any value is accepted, because refusing the Secret would leave
 * the old keys in use.
 */
export function revocationMarkOf(secretBody: unknown): string | undefined {
  const mark = dig(secretBody, "metadata", "annotations", revocationAnnotation);
  return mark === undefined || typeof mark === "string" ? mark : JSON.stringify(mark);
}

/** Returns a fixed-size hash of the mark, which is what the state directory stores. */
export function revocationIdOf(secretBody: unknown): string | undefined {
  const mark = revocationMarkOf(secretBody);
  return mark === undefined ? undefined : createHash("sha256").update(mark).digest("hex").slice(0, 16);
}
