// What the two gateways send over their state link, beside connections. A later release may add types and fields.
import * as z from "zod";
import * as field from "../../native/parsing/fields.ts";

const text = z.string().max(1000);
const mac = z.string().refine(isEthernetMac);

export function isEthernetMac(hexadecimal: string): boolean {
  return /^[\da-f]{12}$/.test(hexadecimal);
}

/** What each tells of itself whenever it changes. */
export const facts = z.object({
  instance: z.number(),
  version: text,
  /** The keys of the gateways that it can run. */
  gateways: z.array(text),
  /** Each as `KIND/NAME`. */
  ipsecTunnels: z.array(text).default([]),
  /** Each as `DEVICE=PREFIX`. */
  addresses: z.array(text),
  macs: z.array(z.tuple([field.deviceName, mac])),
  /** Why it could not take over, if so. */
  shortfall: text.optional(),
  /** Not 0 while it is a standby that wants the state. It wants all of it again when this changes. */
  subscription: z.int(),
  /** The rest counts only from an active one. */
  allocations: z.record(z.string(), z.record(z.string(), z.int().min(0))),
  failingWans: z.array(text),
  witnesses: z.array(z.tuple([field.deviceName, z.array(field.ipv4Address).max(16)])),
});
export type Facts = z.infer<typeof facts>;

export const message = z.discriminatedUnion("type", [
  z.object({ type: z.literal("facts"), facts }),
  z.object({ type: z.literal("alive") }),
  /** One file of the active one's state directory. */
  z.object({ type: z.literal("file"), name: text, text: z.string() }),
  /** All files have been sent once. */
  z.object({ type: z.literal("files-sent"), subscription: z.int() }),
  /** In a planned handover, by path key: the standby is to run `moved` now, and `kept` only after `released`. */
  z.object({
    type: z.literal("prepare"),
    moved: z.array(text),
    kept: z.array(text),
    withinMs: z.int().min(0).max(60_000),
  }),
  z.object({ type: z.literal("prepared"), up: z.array(text) }),
  z.object({ type: z.literal("cancelled") }),
  /** The former active one has let go of its last tunnels and of the addresses. */
  z.object({ type: z.literal("released") }),
  /** The active one is about to hand over, and will serve the connections of its own addresses for this long. */
  z.object({ type: z.literal("handing-over"), finishMs: z.int().min(0) }),
  /** The standby has taken in all that came before that. */
  z.object({ type: z.literal("awaiting-role") }),
  /** The former active one is about to give up the addresses and its last tunnels. */
  z.object({ type: z.literal("letting-go") }),
  /** The new one has all the addresses, and has announced them since. */
  z.object({ type: z.literal("announced") }),
  /** `slicegate handover` was run at the standby. */
  z.object({ type: z.literal("role-wanted") }),
  z.object({ type: z.literal("role-refused"), reason: text }),
]);
export type Message = z.infer<typeof message>;
