// The filters of a clsact or ingress qdisc that send packets to another device.
import * as rt from "netlink/dist/rt/structs.js";
import { putString, putU32, readU16, readU32 } from "netlink/dist/structs.js";
import { decoder } from "./decoder.ts";
import { field, textOf } from "./fields.ts";
import { attributes, writeFlags, type NetlinkSocket } from "./socket.ts";

/** The parent of a clsact or an ingress qdisc. A device has at most one of the two. */
export const hooksParent = 0xffff_fff1;
export const hooksHandle = 0xffff_0000;
const hookParents = { ingress: 0xffff_fff2, egress: 0xffff_fff3 } as const;
export type FilterHook = keyof typeof hookParents;

/** In `struct tcmsg`. */
const offsets = { info: 16, attributes: 20 } as const;
const TCA = { kind: 1, options: 2 } as const;
const TCA_U32 = { selector: 5, actions: 7 } as const;
/** Where each classifier keeps its actions. */
const actionsOf = new Map<string, number>([
  ["u32", TCA_U32.actions],
  ["matchall", 2],
]);
const TCA_ACT = { kind: 1, options: 2 } as const;
const TCA_MIRRED_PARMS = 2;
/** In `struct tc_mirred`. */
const mirredOffsets = { direction: 20, index: 24 } as const;
const TCA_EGRESS_REDIR = 1;
const TC_ACT_STOLEN = 4;
const TC_U32_TERMINAL = 1;
const mostActions = 32;
/** ETH_P_ALL, in network order. */
const allProtocols = readU16.call(Buffer.from([0, 3]), 0);

export interface Filter {
  priority: number;
  /** The index of the device that it redirects to, if it does. It is 0 once that device has been deleted. */
  redirectsTo?: number;
}

function redirectIn(actions: Buffer | undefined): number | undefined {
  for (let order = 1; order <= mostActions; order++) {
    const action = field(actions, order);
    if (!action) return undefined;
    if (textOf(field(action, TCA_ACT.kind)) !== "mirred") continue;
    const mirred = field(field(action, TCA_ACT.options), TCA_MIRRED_PARMS);
    if (mirred && readU32.call(mirred, mirredOffsets.direction) === TCA_EGRESS_REDIR)
      return readU32.call(mirred, mirredOffsets.index);
  }
  return undefined;
}

const toFilter = decoder((message: Buffer): Filter => {
  const actions = actionsOf.get(textOf(field(message, TCA.kind, offsets.attributes)));
  const options = field(message, TCA.options, offsets.attributes);
  return {
    priority: readU32.call(message, offsets.info) >>> 16,
    redirectsTo: actions === undefined ? undefined : redirectIn(field(options, actions)),
  };
});

/** A classifier is listed as several entries of one priority. An ingress qdisc gives its filters for either hook. */
export function listFilters(socket: NetlinkSocket, ifindex: number, hook: FilterHook): Filter[] {
  const body = rt.formatTc({ ifindex, parent: hookParents[hook] });
  return socket.dump({ operation: "list tc filters", type: rt.MessageType.GETTFILTER, body }).map(toFilter);
}

function redirectAction(toIndex: number): ReturnType<typeof attributes> {
  const mirred = Buffer.concat([0, 0, TC_ACT_STOLEN, 0, 0, TCA_EGRESS_REDIR, toIndex].map((word) => putU32(word)));
  const action = attributes(
    [TCA_ACT.kind, putString("mirred")],
    [TCA_ACT.options, attributes([TCA_MIRRED_PARMS, mirred])],
  );
  return attributes([1, action]);
}

/**
 * Adds a filter that redirects all that a device sends or, without `toIndex`, matches it all and lets it pass. The device
 * needs a clsact qdisc.
 */
export function addEgressRedirect(socket: NetlinkSocket, ifindex: number, priority: number, toIndex?: number): void {
  // `struct tc_u32_sel` with one key, whose mask is 0.
  const everyPacket = Buffer.concat([Buffer.from([TC_U32_TERMINAL, 0, 1])], 32);
  const options =
    toIndex === undefined
      ? attributes([TCA_U32.selector, everyPacket])
      : attributes([TCA_U32.selector, everyPacket], [TCA_U32.actions, redirectAction(toIndex)]);
  const info = priority * 0x1_0000 + allProtocols;
  socket.request({
    operation: "add a redirect, which needs the kernel's cls_u32 and act_mirred",
    type: rt.MessageType.NEWTFILTER,
    flags: writeFlags.create | writeFlags.exclusive,
    body: [
      rt.formatTc({ ifindex, parent: hookParents.egress, info }),
      attributes([TCA.kind, putString("u32")], [TCA.options, options]),
    ],
  });
}

export function deleteEgressFilters(socket: NetlinkSocket, ifindex: number, priority: number): void {
  const body = rt.formatTc({ ifindex, parent: hookParents.egress, info: priority * 0x1_0000 });
  socket.request({ operation: "delete a redirect", type: rt.MessageType.DELTFILTER, body });
}
