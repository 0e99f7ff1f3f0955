import { messageOf } from "../errors/failure.ts";
import type { DeviceName } from "../net/device-name.ts";
import type { Network } from "../net/network.ts";
import { deviceIndex } from "../netlink/devices.ts";
import type { NetlinkSocket } from "../netlink/socket.ts";
import {
  deleteEgressTable,
  egressTableName,
  listEgressTables,
  writeEgressTable,
  type EgressPurpose,
  type EgressTable,
} from "../nftables/egress-tables.ts";
import { digestOf, type Nft } from "../nftables/syntax.ts";
import { combine, compare, dropped, type Comparison, type Write } from "./comparison.ts";

/** What nft says if it or the kernel lacks the egress hook, `fwd` there, or the family netdev. */
const unsupported = /unknown chain hook|not supported|No such file or directory/i;

interface Entry {
  purpose: EgressPurpose;
  /** Undefined for a table that is not as planned. */
  table: EgressTable | undefined;
}

/** The comment of each of a table's rules. It covers the devices' indexes, which the kernel resolves only once. */
function commentFor({ chains }: EgressTable, indexOf: (device: DeviceName) => number | undefined): Nft {
  return digestOf(
    chains.map(({ device, redirects }) => [
      [device, indexOf(device)],
      redirects.map(({ match, to }) => [match.toString(), to, to && indexOf(to)]),
    ]),
  );
}

function describe({ purpose, table }: Entry): string {
  const name = `netdev ${egressTableName(purpose)}`;
  return table ? `${name}, digest ${commentFor(table, () => undefined).toString()}` : name;
}

/** Keeps the tables of egress redirects as planned, and knows whether each works. */
export class EgressTables {
  /** Those that were found or written as planned. */
  private readonly standing = new Set<EgressPurpose>();
  /** Those that this host cannot have, with the comment that was refused. Only another is tried again. */
  private readonly refused = new Map<EgressPurpose, string>();
  /** The last plan of each table. One that is no longer planned is described by it, so that its removal is no repair. */
  private readonly planned = new Map<EgressPurpose, EgressTable>();
  /** False once a comparison has found none, so that a site without any does not look again. */
  private mayHaveTables = true;

  constructor(private readonly socket: NetlinkSocket) {}

  /** False if this host cannot have the table. Undefined if it is not planned, or not written yet. */
  works(purpose: EgressPurpose): boolean | undefined {
    return this.standing.has(purpose) ? true : this.refused.has(purpose) ? false : undefined;
  }

  /** Whether the kernel has the table now, as planned or not. */
  isHeld(purpose: EgressPurpose): boolean {
    return listEgressTables().has(purpose);
  }

  /** Returns the write that takes the table away until the next comparison, if the kernel has it. */
  withdraw(purpose: EgressPurpose): Write[] {
    this.standing.delete(purpose);
    return this.isHeld(purpose) ? [() => deleteEgressTable(purpose)] : [];
  }

  /** The puts need the tables' devices, and must come before any device is removed. */
  compare(network: Network, tables: readonly EgressTable[]): Comparison {
    const held = tables.length > 0 || this.mayHaveTables ? listEgressTables() : new Map<EgressPurpose, string[]>();
    this.mayHaveTables = tables.length + held.size > 0;
    const indexOf = (name: DeviceName): number | undefined =>
      (network.devices.get(name) ?? network.ifbs?.get(name))?.index;
    const commentOf = (table: EgressTable): string => commentFor(table, indexOf).toString();
    const wanted = tables.filter((table) => this.refused.get(table.purpose) !== commentOf(table));
    const found = [...held].map(([purpose, comments]): Entry => {
      const table = wanted.find((one) => one.purpose === purpose);
      const ruleCount = table?.chains.flatMap(({ redirects }) => redirects).length;
      const comment = table && commentOf(table);
      const isRight = comments.length === ruleCount && comments.every((one) => one === comment);
      if (isRight) this.standing.add(purpose);
      if (!table) return { purpose, table: this.planned.get(purpose) };
      return { purpose, table: isRight ? table : undefined };
    });
    for (const table of wanted) this.planned.set(table.purpose, table);
    for (const purpose of this.standing) if (!held.has(purpose)) this.standing.delete(purpose);
    return compare<Entry>(
      {
        name: "chain",
        key: ({ purpose }) => purpose,
        describe,
        put: ({ table }) => table && this.write(table),
        remove: ({ purpose }) => deleteEgressTable(purpose),
      },
      wanted.map((table) => ({ purpose: table.purpose, table })),
      found,
    );
  }

  /** The same for a kernel that has been brought to `written`. A listing does not tell what a table was made from. */
  compareChange(network: Network, written: readonly EgressTable[], tables: readonly EgressTable[]): Comparison {
    const former = written.map((table) => describe({ purpose: table.purpose, table }));
    return combine(dropped("chain", former), this.compare(network, tables));
  }

  private async write(table: EgressTable): Promise<void> {
    let comment: Nft | undefined;
    try {
      comment = commentFor(table, (name) => deviceIndex(this.socket, name));
      await writeEgressTable(table, comment);
      this.standing.add(table.purpose);
      this.refused.delete(table.purpose);
    } catch (error) {
      this.standing.delete(table.purpose);
      // The former table may lead to a device that has gone, where the kernel drops the packets. Steering stops using
      // the paths' table once it does not stand, but the ceilings' table takes every packet that it matches.
      if (table.purpose === "ceilings") for (const removal of this.withdraw(table.purpose)) await removal();
      if (!comment || !unsupported.test(messageOf(error))) throw error;
      this.refused.set(table.purpose, comment.toString());
    }
  }
}
