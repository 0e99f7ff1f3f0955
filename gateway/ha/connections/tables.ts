// The two nftables tables for tied connections. They are no part of the plan. All that they do hangs on elements that
// expire, so a daemon that dies leaves them without effect.
import { constants } from "node:os";
import { compareWithNoTable } from "../../../native/converge/chains.ts";
import { combine, planEntry, type Comparison } from "../../../native/converge/comparison.ts";
import { errnoOf } from "../../../native/errors/failure.ts";
import { families, type Family } from "../../../native/net/address.ts";
import type { Device } from "../../../native/net/network.ts";
import { familyOfTuple } from "../../../native/netlink/conntrack-entry.ts";
import type { Packed } from "../../../native/netlink/packed.ts";
import { deleteTable, type TableFamily } from "../../../native/nftables/delete-table.ts";
import type { SetChange } from "../../../native/nftables/elements.ts";
import { listNetdevTables } from "../../../native/nftables/ingress-tables.ts";
import { listTable } from "../../../native/nftables/listing.ts";
import { transact } from "../../../native/nftables/program.ts";
import { classId, device, ip, macAddress, nft, type Nft } from "../../../native/nftables/syntax.ts";
import { elementOf, type End } from "./ends.ts";

export const resetTable = "slicegate_ha_reset";
export const finishTable = "slicegate_ha_finish";
/** The `meta priority` of our own segments. No class has this id. */
export const segmentPriority = 0x534c_4752;
/** So many IPv6 elements fit one transaction. */
const elementsPerChange = 2000;

export const resetSets = {
  /** Ends whose packets are dropped for a moment, until the finishing table takes them. */
  held: (family: Family): Nft => nft`held_ipv${family}`,
  /** Maps each end that is being reset to a number. */
  ends: (family: Family): Nft => nft`ends_ipv${family}`,
  /** What those ends have sent: their number, sequence number, acknowledgement number and flags. */
  answers: nft`answers`,
} as const;

function tupleType(family: Family): Nft {
  return nft`ipv${family}_addr . inet_service . ipv${family}_addr . inet_service`;
}

function tupleOfPacket(family: Family): Nft {
  return nft`${ip(family)} saddr . tcp sport . ${ip(family)} daddr . tcp dport`;
}

interface TableContent {
  sets: [kind: "set" | "map", name: Nft, declaration: Nft][];
  chains: { name: Nft; hook?: Nft; rules: Nft[] }[];
}

function writeTable(family: TableFamily, name: string, { sets, chains }: TableContent): Promise<void> {
  const table = `${family} ${name}`;
  const commands = [
    ...["add", "delete", "add"].map((verb) => `${verb} table ${table}`),
    ...sets.map(([kind, set, declaration]) => `add ${kind} ${table} ${nft`${set} { ${declaration} }`.toString()}`),
    ...chains.flatMap((chain) => [
      `add chain ${table} ${(chain.hook ? nft`${chain.name} { type filter hook ${chain.hook}; }` : chain.name).toString()}`,
      ...chain.rules.map((rule) => `add rule ${table} ${nft`${chain.name} ${rule}`.toString()}`),
    ]),
  ];
  return transact(name, commands, family);
}

/**
 * Makes the table with empty sets. It looks only at segments that conntrack does not know and that open nothing, so a
 * new connection with the same ports passes. Left alone, such a segment would be translated anew.
 */
export function writeResetTable(): Promise<void> {
  const answer = nft`meta mark . tcp sequence . tcp ackseq . tcp flags`;
  const { held, ends, answers } = resetSets;
  return writeTable("inet", resetTable, {
    sets: [
      ...families.flatMap((family): TableContent["sets"] => [
        ["set", held(family), nft`type ${tupleType(family)}; timeout 5s;`],
        ["map", ends(family), nft`type ${tupleType(family)} : mark; timeout 60s;`],
      ]),
      ["set", answers, nft`typeof ${answer}; flags dynamic,timeout; timeout 500ms; size 65535;`],
    ],
    chains: [
      { name: nft`note`, rules: [nft`add @${answers} { ${answer} }`, nft`drop`] },
      {
        name: nft`unknown`,
        rules: families.flatMap((family) => [
          nft`meta mark set ${tupleOfPacket(family)} map @${ends(family)} goto note`,
          nft`${tupleOfPacket(family)} @${held(family)} drop`,
        ]),
      },
      // After conntrack, and before any WAN is chosen.
      {
        name: nft`arrive`,
        hook: nft`prerouting priority -190`,
        rules: [nft`ct state new,invalid tcp flags & (syn | ack) != syn goto unknown`],
      },
      {
        name: nft`originate`,
        hook: nft`output priority -310`,
        rules: [nft`meta priority ${classId(segmentPriority)} notrack`],
      },
    ],
  });
}

export function finishSet({ index }: Device, family: Family): Nft {
  return nft`device_${index}_ipv${family}`;
}

/** Makes the table that hands the frames of its sets' connections back out of their device, to the partner. */
export function writeFinishTable(partnerMacs: ReadonlyMap<Device, string>, forMs: number): Promise<void> {
  const mac = (text: string): Nft => macAddress(parseInt(text, 16));
  const timeoutSeconds = Math.ceil(forMs / 1000);
  return writeTable("netdev", finishTable, {
    sets: [...partnerMacs.keys()].flatMap((one) =>
      families.map((family): TableContent["sets"][number] => [
        "set",
        finishSet(one, family),
        nft`type ${tupleType(family)}; timeout ${timeoutSeconds}s;`,
      ]),
    ),
    chains: [...partnerMacs].map(([one, partner]) => ({
      name: nft`arrive_${one.index}`,
      hook: nft`ingress device ${device(one.name)} priority 0`,
      // With the sender's own MAC address, switches would learn that it is behind our port.
      rules: families.map(
        (family) =>
          nft`meta pkttype host ${tupleOfPacket(family)} @${finishSet(one, family)} ether saddr set ${mac(one.mac)} ether daddr set ${mac(partner)} fwd to ${device(one.name)}`,
      ),
    })),
  });
}

/** Returns the changes that add the ends to their family's set. Each fits one transaction. */
export function* additions(
  ends: readonly End[],
  setOf: (family: Family) => Nft,
  valueOf: (end: End) => Packed = () => "",
): Generator<SetChange> {
  for (const family of families) {
    const some = ends.filter(({ tuple }) => familyOfTuple(tuple) === family);
    for (let start = 0; start < some.length; start += elementsPerChange) {
      const added = some
        .slice(start, start + elementsPerChange)
        .map((end): [Packed, Packed] => [elementOf(end), valueOf(end)]);
      yield { set: setOf(family).toString(), removed: [], added };
    }
  }
}

/** Another program may have removed it already. */
export function removeTable(name: string, family: TableFamily): Promise<void> {
  return deleteTable(name, family).catch((error: unknown) => {
    if (errnoOf(error) !== constants.errno.ENOENT) throw error;
  });
}

/** For `cleanup`, and for a daemon that stops. */
export function compareWithNoTiedTables(): Comparison {
  const reset = compareWithNoTable(resetTable, listTable(resetTable));
  if (listNetdevTables((table) => (table === finishTable ? table : undefined)).size === 0) return reset;
  const entries = [planEntry("table", undefined, `netdev ${finishTable}`)];
  return combine(reset, { entries, puts: [], removals: [() => deleteTable(finishTable, "netdev")] });
}
