// What the setting `ha` adds to a site: its checks against the devices, and its part of the plan.
import type { Roles } from "../../cnf/roles.ts";
import type { Fragment } from "../../native/converge/state.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import type { HaOptions } from "../settings/ha.ts";
import type { Inputs } from "../sources/inputs.ts";

export const haSubject = { object: "Ha" } as const;

function deviceProblem(name: DeviceName, { wans, lans, attachments }: Roles, network: Network): Problem[] {
  const managed = [...wans, ...lans, ...attachments];
  // `check` sees no devices.
  if (managed.includes(name) || network.devices.size === 0) return [];
  const message = network.devices.has(name)
    ? `ha.addresses.${name}: ${name} is not a WAN, a LAN or an attachment. Its address moves, but nothing is routed for it. List it under wans or lans.`
    : `ha.addresses.${name}: there is no such device. It gets its address as soon as it appears.${didYouMean(name, managed)}`;
  return [problem("ha-mismatch", interfaceSubject(name), message)];
}

/** Returns what `ha` lacks to work, as far as the inputs and the devices show it. */
export function haProblems({ settings: { ha }, inPod }: Inputs, roles: Roles, network: Network): Problem[] {
  if (!ha) return [];
  const lacks = (key: keyof HaOptions, what: string): Problem =>
    problem("ha-failed", haSubject, `ha.${key} is missing. Set it to ${what}.`);
  return [
    ...(ha.keyFile ? [] : [lacks("keyFile", "a file with a key that both gateways have")]),
    ...(inPod || ha.address[0] ? [] : [lacks("address", "this gateway's address on a network that the two share")]),
    ...(inPod || ha.peer[0] ? [] : [lacks("peer", "the other gateway's address")]),
    ...[...ha.addresses.keys()].flatMap((name) => deviceProblem(name, roles, network)),
  ];
}

/** An own address that came after a shared one is its secondary, and the kernel would remove both together. */
export function planSharedAddresses({ devices }: Network): Fragment {
  const sharing = [...devices.values()].filter(({ addresses }) => addresses[0]?.shared);
  return { settings: sharing.map(({ name }) => ({ device: name, option: "promote_secondaries", value: 1 })) };
}
