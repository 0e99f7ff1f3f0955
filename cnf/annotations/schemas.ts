// The annotations that Nodus (once ovn4nfv) and Multus read and write.
import * as z from "zod";
import { hostOf, parseAddress, parsePrefix, type Address } from "../../native/net/address.ts";
import * as field from "../../native/parsing/fields.ts";

/** One address, a list, or Nodus's "v4 v6"; with or without a length. */
const addresses = z
  .array(
    field.parsedText("an IP address such as 192.0.2.2", (text): Address[] | undefined => {
      const words = text.split(/[\s,]+/).filter((word) => word !== "");
      const parsed = words.flatMap((word) => parseAddress(word) ?? parsePrefix(word) ?? []);
      return parsed.length === words.length ? parsed.map(hostOf) : undefined;
    }),
  )
  .transform((lists) => lists.flat())
  .default([]);

/** Nodus's own cluster network, the one entry that needs no device. */
export const defaultOvnNetwork = "ovn4nfvk8s-default-nw";

export const nfnNetwork = z.object({
  type: z.enum(["ovn4nfv"]).optional(),
  interface: z
    .array(
      z
        .object({
          name: z.string(),
          interface: field.deviceName.optional(),
          defaultGateway: z.boolean().default(false),
          ipAddress: addresses,
          gwipaddress: addresses,
          // Nodus ignores this key, but upstream's own scripts write the next hop in it.
          gateway: addresses,
          macAddress: field.unused,
          netType: field.unused,
        })
        .refine((entry) => entry.interface !== undefined || entry.name === defaultOvnNetwork, {
          path: ["interface"],
          error: "the name of the device in the pod, such as net1",
        }),
    )
    .default([]),
});

export const ovnInterfaces = z.array(
  z.looseObject({
    // "*" is the cluster network.
    interface: z.union([z.literal("*"), field.deviceName], { error: "a device name or *" }),
    ip_address: z.array(field.prefix).default([]),
    gateway_ip: addresses,
  }),
);

export const multusNetworks = z.array(
  z.looseObject({
    name: z.string(),
    interface: field.deviceName.optional(),
    interfaceRequest: field.deviceName.optional(),
    ips: addresses,
    // Ours. Multus ignores it, whereas for its own key it takes the default route from the cluster network.
    "next-hop": addresses,
    "default-route": addresses,
  }),
);

/** Multus's other form: `[namespace/]name[@device]`, separated by commas. */
export function expandMultusList(text: string): unknown[] {
  return text
    .split(",")
    .map((item) => item.trim().split("@"))
    .filter(([name]) => name !== "")
    .map(([name, device]) => ({ name, interface: device }));
}

export const multusStatus = z.array(
  z.looseObject({
    name: z.string().default(""),
    // A network that makes no device reports lo.
    interface: z.preprocess((name) => (name === "lo" ? undefined : name), field.deviceName.optional()),
    ips: addresses,
    default: z.boolean().default(false),
    gateway: addresses,
    "default-route": addresses,
  }),
);
