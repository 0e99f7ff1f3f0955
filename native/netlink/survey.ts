// Reads what the kernel holds, whoever put it there. The daemon itself reads only what is its own.
import * as rt from "netlink/dist/rt/structs.js";
import { KernelError } from "../errors/failure.ts";
import { fromBytes, type Family } from "../net/address.ts";
import { addressFamilies, NetlinkSocket, protocols } from "./socket.ts";

const IPCTNL_MSG_CT_GET_STATS = 0x105;
const addressFields = ["dst", "src", "gateway", "prefsrc", "lladdr"];

function flatten({ data, attrs }: { data: object; attrs: object }): object {
  const fields: [string, unknown][] = Object.entries({ ...data, ...attrs });
  return Object.fromEntries(
    fields.map(([name, value]) => {
      if (!Buffer.isBuffer(value)) return [name, value];
      const isAddress = addressFields.includes(name) && [4, 16].includes(value.length);
      return [name, isAddress ? fromBytes(value) : value.toString("hex")];
    }),
  );
}

/** The library cannot read every object that the kernel can hold. */
function orAsBytes(parse: (message: Buffer) => { data: object; attrs: object }): (message: Buffer) => object {
  return (message) => {
    try {
      return flatten(parse(message));
    } catch {
      return { unread: message.toString("hex") };
    }
  };
}

export function listAllRoutes(socket: NetlinkSocket, family: Family): object[] {
  const body = rt.formatRoute({ family: addressFamilies[family] });
  return socket.dump({ operation: "list routes", type: rt.MessageType.GETROUTE, body }).map(
    orAsBytes((message) => {
      const { data, attrs } = rt.parseRouteMessage(message);
      return { data, attrs: { ...attrs, cacheInfo: undefined } };
    }),
  );
}

export function listAllRules(socket: NetlinkSocket, family: Family): object[] {
  const body = rt.formatRule({ family: addressFamilies[family] });
  return socket
    .dump({ operation: "list rules", type: rt.MessageType.GETRULE, body })
    .map(orAsBytes(rt.parseRuleMessage));
}

function answers(question: () => unknown): boolean {
  try {
    question();
    return true;
  } catch (error) {
    if (error instanceof KernelError) return false;
    throw error;
  }
}

export function hasPolicyRouting(socket: NetlinkSocket): boolean {
  return answers(() => listAllRules(socket, 4));
}

export function hasConntrackNetlink(): boolean {
  const socket = new NetlinkSocket(protocols.netfilter);
  const request = { operation: "count connections", type: IPCTNL_MSG_CT_GET_STATS, body: Buffer.alloc(4) };
  const found = answers(() => socket.request(request));
  socket.close();
  return found;
}
