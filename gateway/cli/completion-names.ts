// The names that a completion script asks for as the user types.
import { readFileSync } from "node:fs";
import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import type { Status } from "../status/types.ts";
import { wanAliases } from "../status/wan-lookup.ts";
import { statusOrFailure } from "./client.ts";
import type { ClientFlags } from "./flags.ts";

export const nameKinds = ["device", "wan", "peer", "slice", "object"] as const;
export type NameKind = (typeof nameKinds)[number];

/** Bash expands the words that it is given to complete, and a hub chooses some of them. */
const harmlessName = /^\w[\w.@/-]*$/;

const peersOf = ({ gateways }: Status): string[] => gateways.flatMap(({ peer }) => peer ?? []);

const namesInStatus: Record<Exclude<NameKind, "device">, (status: Status) => string[]> = {
  wan: (status) => wanAliases(status).map(({ alias }) => alias),
  peer: peersOf,
  slice: ({ slices }) => slices.map(({ name }) => name),
  object: (status) => [
    ...status.wans.flatMap(({ name, device }) => [name, device]),
    ...status.gateways.map(({ name }) => name),
    ...peersOf(status),
  ],
};

/** /sys shows the network namespace that mounted it, and /proc/net that of the reader. */
function deviceNames(): string[] {
  return readFileSync("/proc/net/dev", "utf8").match(/[^\s:]+(?=:)/g) ?? [];
}

async function namesOf(kind: NameKind, flags: ClientFlags): Promise<string[]> {
  if (kind === "device") return deviceNames();
  const status = await statusOrFailure(flags);
  return status instanceof Failure ? [] : namesInStatus[kind](status);
}

/** `slicegate completion-names`: prints the names of one kind, one on each line. With no daemon it prints none. */
export async function completionNames(flags: ClientFlags, { args }: { args: string[] }): Promise<number> {
  const kind = nameKinds.find((one) => one === args[0]);
  if (!kind) return 2;
  for (const name of distinct(await namesOf(kind, flags))) if (harmlessName.test(name)) console.log(name);
  return 0;
}
