// The tables of the family netdev that send what a device receives to one of our IFB devices. Each IFB has its own.
import { putString } from "netlink/dist/structs.js";
import { isIfbName, parseDeviceName, type DeviceName } from "../net/device-name.ts";
import { textOf } from "../netlink/fields.ts";
import { attributes, NetlinkSocket, protocols } from "../netlink/socket.ts";
import { deleteTable, familyHeaders } from "./delete-table.ts";
import { commentOf, fieldOf, isDormantTable, NFT_MSG, NFTA_TABLE } from "./listing.ts";
import { transact } from "./program.ts";
import { device, nft, type Nft } from "./syntax.ts";

const prefix = "slicegate_";
/** After other programs' chains, which do not see a packet again when it comes back from the IFB. */
const priority = 10_000;

/** The IFB that a table of this name feeds, if it is such a table. */
export function ifbOfTable(table: string | undefined): DeviceName | undefined {
  const name = table?.startsWith(prefix) ? table.slice(prefix.length) : "";
  return isIfbName(name) ? parseDeviceName(name) : undefined;
}

/** Returns the comments of each table's rules, by the table's IFB. A dormant table has none. */
export function listIngressTables(): Map<DeviceName, string[]> {
  return listNetdevTables(ifbOfTable);
}

/** The same for the tables of the family netdev that `keyOf` gives a key. */
export function listNetdevTables<Key>(keyOf: (table: string) => Key | undefined): Map<Key, string[]> {
  const socket = new NetlinkSocket(protocols.netfilter);
  const request = { operation: "list netdev tables", body: familyHeaders.netdev };
  const tables = new Map<Key, string[]>();
  try {
    for (const table of socket.dumpUnchecked({ ...request, type: NFT_MSG.getTable })) {
      const name = textOf(fieldOf(table, NFTA_TABLE));
      const key = keyOf(name);
      if (key === undefined) continue;
      const body = [request.body, attributes([NFTA_TABLE, putString(name)])];
      const rules = isDormantTable(table) ? [] : socket.dumpUnchecked({ ...request, body, type: NFT_MSG.getRule });
      tables.set(key, rules.map(commentOf));
    }
  } finally {
    socket.close();
  }
  return tables;
}

/**
 * Makes the table anew in one transaction. Each of `rules` is tried in turn, and the first that matches sends the packet
 * to the IFB. The kernel keeps the two devices by index, so the table must be made again if either is.
 */
export function writeIngressTable(
  ifb: DeviceName,
  from: DeviceName,
  rules: readonly Nft[],
  comment: Nft,
): Promise<void> {
  const table = `netdev ${prefix}${ifb}`;
  const hook = nft`type filter hook ingress device ${device(from)} priority ${priority};`;
  const commands = [
    ...["add", "delete", "add"].map((verb) => `${verb} table ${table}`),
    `add chain ${table} arrive { ${hook.toString()} }`,
    ...rules.map(
      (rule) => `add rule ${table} arrive ${nft`${rule} fwd to ${device(ifb)} comment "${comment}"`.toString()}`,
    ),
  ];
  return transact(`${prefix}${ifb}`, commands, "netdev");
}

export function deleteIngressTable(ifb: DeviceName): Promise<void> {
  return deleteTable(`${prefix}${ifb}`, "netdev");
}
