// The options of one slice.
import * as z from "zod";
import { parseTarget } from "../../cnf/tracking/targets.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { parseAddress } from "../../native/net/address.ts";
import { leastMtu } from "../../native/net/network.ts";
import { grouped } from "../../native/parsing/extent.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import { classFields } from "./classes.ts";
import { serviceFields, serviceName } from "./services.ts";
import { topologyFields } from "./topology.ts";

function hostAndPort<Host>(
  expected: string,
  parseHost: (text: string) => Host | undefined,
): z.ZodType<{ host: Host; port: number }> {
  return field.parsedText(expected, (text) => {
    const [, written = "", digits] = /^([^:]+):(\d+)$/.exec(text) ?? [];
    const host = parseHost(written);
    const port = field.port.safeParse(Number(digits)).data;
    return host === undefined || port === undefined ? undefined : { host, port };
  });
}

const protocol = z.enum(["tcp", "udp"]).default("tcp");

const expose = z
  .object({
    name: serviceName.optional(),
    address: field.ipv4Address.optional(),
    port: field.port,
    protocol,
    to: hostAndPort("a name or an IPv4 address, and a port, such as web.shop.svc:8080", parseTarget),
  })
  .refine(({ name, address }) => (name ?? address) !== undefined, {
    path: ["address"],
    error: "an IPv4 address in the slice, unless the entry has a name",
  });

const reach = z.object({
  service: field.parsedText(
    "a Service's name: a lower-case letter, then up to 62 such letters, digits and -",
    (text) => (/^[a-z]([a-z\d-]{0,61}[a-z\d])?$/.test(text) ? text : undefined),
  ),
  port: field.port,
  protocol,
  to: hostAndPort("an IPv4 address in the slice and a port, such as 10.2.16.10:5432", parseAddress),
});

function listOf<Item>(item: z.ZodType<Item>): z.ZodDefault<z.ZodArray<z.ZodType<Item>>> {
  return z.array(item).check(field.atMost(limits.translationsPerSlice, "entries")).default([]);
}

export const sliceOptions = z.object({
  interface: field.deviceName.optional(),
  /** The address of a router on that device, behind which the slice's local subnet lies. */
  via: field.ipv4Address.optional(),
  mtu: field.wholeNumber(leastMtu, 9000).optional(),
  shortKeepalive: z.boolean().optional(),
  allowSpeedtest: z.boolean().optional(),
  tellPeers: z.boolean().optional(),
  /** The source address of `reach` connections, and of what a policy sends to a peer's exit. */
  address: field.ipv4Address.optional(),
  expose: listOf(expose),
  reach: listOf(reach),
  ...serviceFields,
  ...topologyFields,
  ...classFields,
});

export type SliceOptions = z.infer<typeof sliceOptions>;

/**
 * Returns the problems of `expose` and `reach` entries: duplicates, a Service name used in two slices, and too many in
 * all.
 */
export function translationClashes(slices: ReadonlyMap<string, SliceOptions>, origin: Origin): Problem[] {
  const problems: Problem[] = [];
  const owners = new Map<string, string>();
  const seen = new Set<string>();
  for (const [slice, options] of slices) {
    const claim = (list: "expose" | "reach", index: number, what: string, rival?: string): void => {
      const message = rival
        ? `slice ${rival} has a Service of that name. Give each its own.`
        : `${what} is listed twice. Remove one.`;
      if (rival ?? seen.has(`${slice} ${what}`))
        problems.push(problemAt("value-invalid", origin, ["slices", slice, list, index], message));
      seen.add(`${slice} ${what}`);
    };
    for (const [index, { name, address, port, protocol }] of options.expose.entries()) {
      const hosts = [address, name].filter((host) => host !== undefined);
      for (const host of hosts) claim("expose", index, `${host}:${port}/${protocol}`);
    }
    for (const [index, entry] of options.reach.entries()) {
      const owner = owners.get(entry.service) ?? slice;
      owners.set(entry.service, owner);
      claim("reach", index, `${entry.service}:${entry.port}/${entry.protocol}`, owner === slice ? undefined : owner);
    }
  }
  if ([...slices.values()].flatMap((options) => options.reach).length > limits.reached)
    problems.unshift(
      problemAt(
        "limit-exceeded",
        origin,
        ["slices"],
        `expected at most ${grouped(limits.reached)} entries under reach in all.`,
      ),
    );
  return problems;
}
