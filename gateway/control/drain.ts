import * as z from "zod";
import { controlCommand } from "./protocol.ts";

const remains = z.object({
  /** The open connections that are forwarded by it, and a few of them in words. */
  connections: z.int(),
  examples: z.array(z.string()),
  /** The gateways that still send on it, and the policies that still give it new connections. */
  gateways: z.array(z.object({ name: z.string(), reason: z.string() })),
  policies: z.array(z.string()),
});
export type Remains = z.infer<typeof remains>;

export const drainCommand = controlCommand(
  "drain",
  z.object({ wan: z.string(), force: z.boolean(), waitSeconds: z.number().nonnegative() }),
  z.object({ device: z.string(), empty: z.boolean(), ...remains.shape }),
);

export const undrainCommand = controlCommand(
  "undrain",
  z.object({ wan: z.string() }),
  z.object({ device: z.string(), wasDrained: z.boolean() }),
);

/** One sentence for each thing that keeps the WAN in use. Empty if nothing does. */
export function describeRemains({ connections, examples, gateways, policies }: Remains): string[] {
  const open = connections === 1 ? "1 connection is" : `${connections} connections are`;
  return [
    ...policies.map((name) => `The policy ${name} has no other WAN that works, and still uses it.`),
    ...gateways.map(({ name, reason }) => `The gateway ${name} still uses it: ${reason}.`),
    ...(connections > 0
      ? [`${open} still open: ${examples.join(", ")}${connections > examples.length ? ", …" : "."}`]
      : []),
  ];
}
