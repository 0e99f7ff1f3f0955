// The tables of the family netdev that hand some of what a device sends to another device. They need Linux 5.17.
import type { DeviceName } from "../net/device-name.ts";
import { deleteTable } from "./delete-table.ts";
import { listNetdevTables } from "./ingress-tables.ts";
import { transact } from "./program.ts";
import type { NamedSet } from "./ruleset.ts";
import { device, nft, type Nft } from "./syntax.ts";

export const egressPurposes = ["paths", "ceilings"] as const;
export type EgressPurpose = (typeof egressPurposes)[number];

export interface EgressChain {
  device: DeviceName;
  /**
   * The first that matches takes the packet. It keeps its socket, so a full queue still holds the sender back. One
   * with no `to` only updates the table's sets.
   */
  redirects: { match: Nft; to?: DeviceName }[];
}

/** Each purpose has a table of its own, so that one is written even if the other's device cannot be made. */
export interface EgressTable {
  purpose: EgressPurpose;
  sets?: NamedSet[];
  chains: EgressChain[];
}

/** After other programs' chains, which do not see a packet again when it comes back from an IFB. */
const priority = 10_000;

export function egressTableName(purpose: EgressPurpose): string {
  return `slicegate_egress_${purpose}`;
}

export function egressPurposeOf(table: string | undefined): EgressPurpose | undefined {
  return egressPurposes.find((purpose) => egressTableName(purpose) === table);
}

/** Returns the comments of each table's rules. A dormant table has none. */
export function listEgressTables(): Map<EgressPurpose, string[]> {
  return listNetdevTables(egressPurposeOf);
}

function commandsFor({ purpose, sets = [], chains }: EgressTable, comment: Nft): string[] {
  const table = `netdev ${egressTableName(purpose)}`;
  return [
    ...["add", "delete", "add"].map((verb) => `${verb} table ${table}`),
    ...sets.map(({ name, declaration }) => `add set ${table} ${nft`${name} { ${declaration} }`.toString()}`),
    ...chains.flatMap(({ device: from, redirects }, index) => {
      const chain = `${table} leave_${index}`;
      const hook = nft`type filter hook egress device ${device(from)} priority ${priority};`;
      const rules = redirects.map(
        ({ match, to }) => nft`${match} ${to ? nft`fwd to ${device(to)}` : nft``} comment "${comment}"`,
      );
      return [
        `add chain ${chain} { ${hook.toString()} }`,
        ...rules.map((rule) => `add rule ${chain} ${rule.toString()}`),
      ];
    }),
  ];
}

/** Makes the table anew in one transaction. The kernel keeps devices by index, so it must be made again if one is. */
export function writeEgressTable(table: EgressTable, comment: Nft): Promise<void> {
  return transact(egressTableName(table.purpose), commandsFor(table, comment), "netdev");
}

export function deleteEgressTable(purpose: EgressPurpose): Promise<void> {
  return deleteTable(egressTableName(purpose), "netdev");
}
