import { distinct } from "../collections/diff.ts";
import { Failure } from "../errors/failure.ts";
import { families, type Family } from "../net/address.ts";
import { readIptables } from "./from-iptables.ts";
import { readNftables } from "./from-nftables.ts";
import type { FilterTable } from "./model.ts";
import { legacyTables, listRuleset, saveIptables, type Backend } from "./programs.ts";

export interface Filters {
  tables: FilterTable[];
  /** Why some were not read. */
  unread: string[];
}

/** All packet filters of this network namespace. */
export async function readFilters(): Promise<Filters> {
  const unread: string[] = [];
  const saved = async (family: Family, backend: Backend): Promise<FilterTable[]> => {
    try {
      if (backend === "legacy" && !legacyTables(family).includes("filter")) return [];
      return readIptables(await saveIptables(family, backend), family, backend);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      if (backend === "legacy") unread.push(`legacy iptables may have IPv${family} rules here, and ${error.message}`);
      return [];
    }
  };
  const [listed, ...rest] = await Promise.all([
    Promise.all([listRuleset("json"), listRuleset("text")]).then((listings) => readNftables(...listings)),
    ...families.flatMap((family) => [saved(family, "nft"), saved(family, "legacy")]),
  ]);
  // Both list the tables of iptables-nft, and iptables' own listing has the values of all matches.
  const tables = distinct(
    [...rest.flat(), ...listed],
    ({ backend, family, name }) => `${backend === "legacy"} ${family} ${name}`,
  );
  return { tables, unread };
}
