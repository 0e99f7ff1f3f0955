import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import type { Status } from "./types.ts";

type Links = Pick<Status, "wans" | "interfaces">;

const roleNames = { lan: "a LAN", slice: "a slice's attachment", closed: "a closed device" } as const;

/** All that a user may call the WANs, each with its device: the devices, the WANs' names, and a pod's networks. */
export function wanAliases({ wans, interfaces }: Links): { alias: string; device: string }[] {
  return [
    ...wans.map(({ device }) => ({ alias: device, device })),
    ...wans.map(({ name, device }) => ({ alias: name, device })),
    ...interfaces.flatMap(({ name, network }) =>
      network !== undefined && wans.some(({ device }) => device === name) ? { alias: network, device: name } : [],
    ),
  ];
}

/** The device of the WAN that a user has named. Throws a Failure that says what else the name is, and what WANs there are. */
export function wanDeviceNamed(text: string, links: Links): string {
  const aliases = wanAliases(links);
  const devices = distinct(aliases.flatMap(({ alias, device }) => (alias === text ? device : [])));
  const [device] = devices;
  if (devices.length > 1 && device !== text)
    throw new Failure(`"${text}" names several WANs. Give one of their devices: ${devices.join(", ")}.`);
  if (device !== undefined) return device;
  if (aliases.length === 0) throw new Failure("This site has no WAN: its traffic follows the default route.");
  const known = distinct(aliases.map(({ alias }) => alias));
  const role = links.interfaces.find(({ name, network }) => name === text || network === text)?.role ?? "wan";
  const finding =
    role === "wan"
      ? `There is no WAN "${text}".${didYouMean(text, known)}`
      : `${text} is ${roleNames[role]}, not a WAN.`;
  throw new Failure(`${finding} The WANs are ${known.join(", ")}.`);
}
