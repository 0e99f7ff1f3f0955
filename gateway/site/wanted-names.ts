import { parseAddress } from "../../native/net/address.ts";
import type { NumberedSlice, Path } from "../slices/model.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { WantedName } from "../sources/names.ts";

/** Returns the host names to keep resolved: those of servers to dial, and of `expose` targets. */
export function namesIn(
  slices: readonly NumberedSlice[],
  paths: readonly Path[],
  { settings, exposedServices }: Inputs,
): WantedName[] {
  // Include entries that are refused for their resolved address. Otherwise the address would be forgotten, and the
  // entry would be admitted and refused in turns.
  const exposed = slices.flatMap(({ name, subject }) =>
    (settings.slices.get(name)?.expose ?? []).map(({ to }) => ({ name: to.host, isOutside: false, subject })),
  );
  const dialled = paths.flatMap(({ pairing, subject }) =>
    pairing.hosts.map((name) => ({ name, isOutside: true, subject })),
  );
  return [...dialled, ...exposed].filter(
    ({ name, isOutside }) => !parseAddress(name) && (isOutside || !exposedServices.has(name)),
  );
}
