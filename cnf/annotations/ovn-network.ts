import * as z from "zod";
import type { Outcome } from "../../native/errors/problem.ts";
import type { Address, Prefix } from "../../native/net/address.ts";
import { decode } from "../../native/parsing/decode.ts";
import * as field from "../../native/parsing/fields.ts";
import type { Resource } from "../../native/parsing/resource.ts";

export interface OvnNetwork {
  name: string;
  /** A ProviderNetwork leads out of the cluster. A Network's gateway is the cluster's own router. */
  provider: boolean;
  subnets: { subnet: Prefix; gateway?: Address }[];
}

const subnets = z
  .array(
    z.object({
      subnet: field.prefix,
      gateway: field.hostAddress.optional(),
      name: field.unused,
      excludeIps: field.unused,
    }),
  )
  .default([]);

const schema = z.looseObject({
  spec: z.object({
    ipv4Subnets: subnets,
    ipv6Subnets: subnets,
    cniType: field.unused,
    dns: field.unused,
    routes: field.unused,
    providerNetType: field.unused,
    vlan: field.unused,
    direct: field.unused,
  }),
});

export function readOvnNetwork({ kind, name, body, origin }: Resource): Outcome<OvnNetwork> {
  const { value, problems } = decode(schema, body, origin, "warn");
  const provider = kind === "ProviderNetwork";
  return {
    value: value && { name, provider, subnets: [...value.spec.ipv4Subnets, ...value.spec.ipv6Subnets] },
    problems,
  };
}
