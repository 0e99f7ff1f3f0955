// The setting `ha`, for a site with two gateways.
import * as z from "zod";
import type { Problem } from "../../native/errors/problem.ts";
import {
  familyOf,
  hostOf,
  isLinkLocal,
  isSpecial,
  lengthOf,
  networkOf,
  parsePrefix,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { parseDeviceName, type DeviceName } from "../../native/net/device-name.ts";
import type { SharedAddresses } from "../../native/net/shared-addresses.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt, type FieldPath, type Origin } from "../../native/parsing/origin.ts";

export interface HaOptions {
  /** This gateway's own. Empty in a pod, which listens on all. */
  address: Address[];
  /** The other gateway's. Empty in a pod, which learns it from the API server. */
  peer: Address[];
  port: number;
  keyFile?: string;
  addresses: SharedAddresses;
  finishSeconds: number;
}

/** What the chart gives by flags. */
export interface HaFlags {
  haKeyFile?: string;
  haAddresses?: SharedAddresses;
}

function parseHostPrefix(text: string): Prefix | undefined {
  const prefix = text.includes("/") ? parsePrefix(text) : undefined;
  if (!prefix || isSpecial(hostOf(prefix))) return undefined;
  const isNetwork = familyOf(prefix) === 4 && lengthOf(prefix) < 31 && networkOf(prefix) === prefix;
  return isNetwork ? undefined : prefix;
}

const hostPrefix = field.parsedText("a host's address with its length, such as 192.0.2.2/25", parseHostPrefix);

const linkAddresses = z
  .array(
    field.hostAddress.refine((address) => !isSpecial(address) && !(familyOf(address) === 6 && isLinkLocal(address)), {
      error: "a host's address that is not IPv6 link-local, such as 192.168.99.1",
    }),
  )
  .check(field.atMost(limits.partnerAddresses, "addresses"))
  .default([]);

export const ha = z.object({
  address: linkAddresses,
  peer: linkAddresses,
  port: field.port.default(8703),
  keyFile: z.string().min(1, { error: "the path of a file" }).optional(),
  addresses: z
    .record(field.deviceName as z.ZodType<string, string>, z.array(hostPrefix))
    .refine((all) => Object.values(all).flat().length <= limits.sharedAddresses, {
      error: `at most ${limits.sharedAddresses} addresses`,
      params: { isLimit: true },
    })
    .default({}),
  finishSeconds: field.wholeNumber(0, 3600).default(0),
});

export function toHaOptions(value: z.infer<typeof ha>): HaOptions {
  return { ...value, addresses: new Map(Object.entries(value.addresses) as [DeviceName, Prefix[]][]) };
}

/** The flag `--ha-addresses`. */
export const haAddressesFlag = field.parsedText("addresses such as net0=10.1.0.1/20,net1=192.0.2.2/25", (text) => {
  const addresses = new Map<DeviceName, Prefix[]>();
  const entries = text.split(",").filter((entry) => entry.trim() !== "");
  for (const entry of entries) {
    const [, name = "", address = ""] = /^\s*([^=]*)=(\S*)\s*$/.exec(entry) ?? [];
    const [device, prefix] = [parseDeviceName(name), parseHostPrefix(address)];
    if (!device || !prefix) return undefined;
    addresses.set(device, [...(addresses.get(device) ?? []), prefix]);
  }
  return entries.length <= limits.sharedAddresses ? addresses : undefined;
});

/** Joins the setting with the flags. The setting wins for the key file, and for each device that it names. */
export function withHaFlags(
  options: HaOptions | undefined,
  { haKeyFile, haAddresses }: HaFlags,
): HaOptions | undefined {
  if (!haKeyFile && !haAddresses?.size) return options;
  const given = options ?? toHaOptions(ha.parse({}));
  const addresses = new Map([...(haAddresses ?? []), ...given.addresses]);
  return { ...given, keyFile: given.keyFile ?? haKeyFile, addresses };
}

/** Returns a problem for each part of `ha` that is valid alone but conflicts with another. */
export function haClashes(options: HaOptions | undefined, origin: Origin): Problem[] {
  if (!options) return [];
  const { address, peer, addresses } = options;
  const refuse = (path: FieldPath, message: string): Problem =>
    problemAt("value-invalid", origin, ["ha", ...path], message);
  const shared = [...addresses.values()].flat().map(hostOf);
  const clashes = (["address", "peer"] as const).flatMap((key) =>
    options[key]
      .filter((one) => shared.includes(one))
      .map((one) => refuse([key], `${one} is also under addresses. Each gateway needs an address of its own here.`)),
  );
  for (const one of peer) {
    if (address.includes(one)) clashes.push(refuse(["peer"], `${one} is this gateway's address. Give the other's.`));
    else if (address.length > 0 && !address.some((own) => familyOf(own) === familyOf(one)))
      clashes.push(refuse(["peer"], `${one} is IPv${familyOf(one)}, and ha.address is not. Give both in one family.`));
  }
  return clashes;
}
