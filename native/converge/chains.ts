import { Failure } from "../errors/failure.ts";
import { deleteTable } from "../nftables/delete-table.ts";
import type { HeldChain, HeldTable } from "../nftables/listing.ts";
import { transact } from "../nftables/program.ts";
import { isPolicyChain, type Chain, type NamedSet } from "../nftables/ruleset.ts";
import { digestOf } from "../nftables/syntax.ts";
import { planEntry, writeFor, type Comparison, type PlanEntry } from "./comparison.ts";
import type { KernelState } from "./state.ts";

/**
 * nft prints a rule in other words than it was given, and differently in each version. So each rule carries a digest
 * of its text as its comment, and a chain is right when the kernel lists the same comments in the same order.
 */
export function asHeld({ name, hook, rules }: Chain): HeldChain {
  return {
    name: name.toString(),
    hook: hook ? `type ${hook.type} hook ${hook.hook} priority ${hook.priority}; policy accept;` : "",
    comments: rules.map((rule) => digestOf(rule).toString()),
  };
}

export function describeChain({ name, hook, comments }: HeldChain): string {
  const count = `${comments.length} ${comments.length === 1 ? "rule" : "rules"}`;
  return `${name}: ${count}, digest ${digestOf([hook, comments]).toString()}`;
}

function isSame(one: HeldChain, other: HeldChain): boolean {
  return (
    one.hook === other.hook &&
    one.comments.length === other.comments.length &&
    one.comments.every((comment, index) => comment === other.comments[index])
  );
}

export function fillCommands(table: string, { name, rules }: Chain): string[] {
  const chain = `inet ${table} ${name.toString()}`;
  return [
    `flush chain ${chain}`,
    ...rules.map((rule) => `add rule ${chain} ${rule.toString()} comment "${digestOf(rule).toString()}"`),
  ];
}

type DesiredTable = Pick<KernelState, "chains" | "sets">;

/** nft has no quotes for names. */
const plainName = /^[a-z]\w*$/i;

function addSetCommand(table: string, { name, declaration, isMap }: NamedSet): string {
  return `add ${isMap ? "map" : "set"} inet ${table} ${name.toString()} { ${declaration.toString()} }`;
}

function addChainCommand(table: string, { name, hook }: HeldChain): string {
  return `add chain inet ${table} ${name} ${hook && `{ ${hook} }`}`;
}

/**
 * Makes the table anew in one transaction, which empties its sticky sets and counters. It is for what another program
 * has put there and cannot be deleted alone, such as a chain that a map jumps to, or one that nft cannot name.
 */
function replaceTable(table: string, { chains, sets }: DesiredTable): Promise<void> {
  return transact(table, [
    ...["add", "delete", "add"].map((verb) => `${verb} table inet ${table}`),
    ...sets.map((set) => addSetCommand(table, set)),
    ...chains.map((chain) => addChainCommand(table, asHeld(chain))),
    ...chains.flatMap((chain) => fillCommands(table, chain).slice(1)),
  ]);
}

/** What makes `held` into `desired`. `strays` names the chains and sets that go. */
function tableCommands(
  table: string,
  desired: DesiredTable,
  held: HeldTable | undefined,
): { entries: PlanEntry[]; commands: string[]; strays: string[] } {
  const entries: PlanEntry[] = [];
  const declarations: string[] = [];
  const fills: string[] = [];
  const staleSets = new Set(held?.sets);
  for (const set of desired.sets) {
    const name = set.name.toString();
    const exists = staleSets.delete(name);
    entries.push(planEntry("set", name, exists ? name : undefined));
    if (!exists) declarations.push(addSetCommand(table, set));
  }

  const unmatched = new Map(held?.chains.map((chain) => [chain.name, chain]));
  for (const chain of desired.chains) {
    const wanted = asHeld(chain);
    const partner = unmatched.get(wanted.name);
    unmatched.delete(wanted.name);
    if (partner && isPolicyChain(wanted.name)) continue;
    const description = describeChain(wanted);
    const entry = planEntry(
      "chain",
      description,
      partner && (isSame(wanted, partner) ? description : describeChain(partner)),
    );
    const place = `inet ${table} ${wanted.name}`;
    // A chain's hook cannot be changed in place.
    if (partner && partner.hook !== wanted.hook) declarations.push(`flush chain ${place}`, `delete chain ${place}`);
    if (partner?.hook !== wanted.hook) declarations.push(addChainCommand(table, wanted));
    entries.push(entry);
    if (entry.action !== "keep") fills.push(fillCommands(table, chain).join("\n"));
  }

  const extra = [...unmatched.values()];
  entries.push(...extra.map((chain) => planEntry("chain", undefined, describeChain(chain))));
  entries.push(...[...staleSets].map((name) => planEntry("set", undefined, name)));
  const commands = [
    ...declarations,
    ...fills,
    // One extra chain may jump to another, so all are emptied before any goes.
    ...extra.map(({ name }) => `flush chain inet ${table} ${name}`),
    ...extra.map(({ name }) => `delete chain inet ${table} ${name}`),
    ...[...staleSets].map((name) => `delete set inet ${table} ${name}`),
  ];
  return { entries, commands, strays: [...extra.map(({ name }) => name), ...staleSets] };
}

/** Rewrites only what differs, in one transaction. A policy chain is filled here only when it is new. */
export function compareTable(table: string, desired: DesiredTable, held: HeldTable | undefined): Comparison {
  const { entries, commands, strays } = tableCommands(table, desired, held);
  const write = async (): Promise<void> => {
    if (!strays.every((name) => plainName.test(name))) return replaceTable(table, desired);
    try {
      await transact(table, [`add table inet ${table}`, ...commands]);
    } catch (error) {
      if (strays.length === 0 || !(error instanceof Failure)) throw error;
      await replaceTable(table, desired);
    }
  };
  const puts = commands.length > 0 ? [writeFor(entries, write)] : [];
  if (!held?.isDormant) return { entries, puts, removals: [] };
  // The kernel refuses to wake a table in a transaction that adds a base chain.
  const flag = planEntry("table", undefined, "flag dormant");
  const wake = writeFor([flag], () => transact(table, [`add table inet ${table}`]));
  return { entries: [flag, ...entries], puts: [wake, ...puts], removals: [] };
}

/** The same for a part of a table that is known to hold `before`. It fails if the table is gone. */
export function compareTablePart(table: string, before: DesiredTable, after: DesiredTable): Comparison {
  const sets = before.sets.map(({ name }) => name.toString());
  const { entries, commands } = tableCommands(table, after, {
    chains: before.chains.map(asHeld),
    sets,
    isDormant: false,
  });
  const puts = commands.length > 0 ? [writeFor(entries, () => transact(table, commands))] : [];
  return { entries, puts, removals: [] };
}

export function compareWithNoTable(table: string, held: HeldTable | undefined): Comparison {
  if (!held) return { entries: [], puts: [], removals: [] };
  const removal = (): Promise<void> => deleteTable(table);
  return { entries: [planEntry("table", undefined, `inet ${table}`)], puts: [], removals: [removal] };
}
