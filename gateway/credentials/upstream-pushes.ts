import { familyOf, parseAddress, type Address } from "../../native/net/address.ts";
import type { OpenVpnText } from "./openvpn-text.ts";

/** What KubeSlice's own server would push, given this Secret. */
export interface UpstreamPushes {
  resolvers: Address[];
  keepaliveSeconds?: [ping: number, restart: number];
}

const mostResolvers = 4;

/**
 * Undefined unless the text pushes resolvers, as every server's Secret from KubeSlice's generator does, and none from
 * `pair`. Only addresses and numbers are taken, so a Secret can have nothing else pushed.
 */
export function readUpstreamPushes({ directives }: OpenVpnText): UpstreamPushes | undefined {
  const resolvers = directives
    .flatMap(({ name, args }) => {
      const written = name === "push" ? /^dhcp-option DNS (\S+)$/.exec(args.join(" "))?.[1] : undefined;
      return parseAddress(written ?? "") ?? [];
    })
    .filter((address) => familyOf(address) === 4)
    .slice(0, mostResolvers);
  if (resolvers.length === 0) return undefined;
  const timers = directives.findLast(({ name }) => name === "keepalive")?.args.join(" ") ?? "";
  const found = /^([1-9]\d{0,3}) ([1-9]\d{0,3})$/.exec(timers);
  return found ? { resolvers, keepaliveSeconds: [Number(found[1]), Number(found[2])] } : { resolvers };
}
