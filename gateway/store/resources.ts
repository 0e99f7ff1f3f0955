// Converts resources to and from the form that the state directory stores, which is only their bodies.
import * as z from "zod";
import type { Resource } from "../../native/parsing/resource.ts";
import { toResources } from "../kube/resources.ts";

const storedPlace = "the state directory";
export const resources = z
  .array(z.unknown())
  .transform((bodies) =>
    bodies.flatMap((value) => toResources({ value, locate: () => storedPlace }, storedPlace).value ?? []),
  );

export function bodiesOf(groups: ReadonlyMap<string, Resource[]>): object {
  return Object.fromEntries([...groups].map(([key, group]) => [key, group.map(({ body }) => body)]));
}
