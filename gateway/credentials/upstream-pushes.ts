import { familyOf, parseAddress, type Address } from "../../native/net/address.ts";
import type { OpenVpnText } from "./openvpn-text.ts";

/** What KubeSlice's own server would push, given this Secret. */
export interface UpstreamPushes {
  resolvers: Address[];
  keepaliveSeconds?: [ping: number, restart: number];
}

const maxResolvers = 4;

/**
 * Returns the DNS servers that a server's configuration pushes, and its keepalive timers. Undefined if it pushes no DNS
 * server: every server's Secret from KubeSlice's generator does, and none from `pair`. Only addresses and numbers are
 * read, so a Secret cannot make us push anything else.
 */
export function readUpstreamPushes({ directives }: OpenVpnText): UpstreamPushes | undefined {
  const resolvers = directives
    .flatMap(({ name, args }) => {
      const written = name === "push" ? /^dhcp-option DNS (\S+)$/.exec(args.join(" "))?.[1] : undefined;
      return parseAddress(written ?? "") ?? [];
    })
    .filter((address) => familyOf(address) === 4)
    .slice(0, maxResolvers);
  if (resolvers.length === 0) return undefined;
  const timers = directives.findLast(({ name }) => name === "keepalive")?.args.join(" ") ?? "";
  const found = /^([1-9]\d{0,3}) ([1-9]\d{0,3})$/.exec(timers);
  return found ? { resolvers, keepaliveSeconds: [Number(found[1]), Number(found[2])] } : { resolvers };
}
