// Which revocation mark each Secret of a new run of `pair` gets.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { digText } from "../../native/parsing/dig.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";
import { revocationMarkOf } from "../credentials/revocation.ts";

/** What is absent or unreadable holds no mark. `--force` is also the way to replace damaged output. */
function unlessUnreadable<Item>(read: () => Item[]): Item[] {
  try {
    return read();
  } catch {
    return [];
  }
}

/**
 * Reads the earlier output in `out`, and returns a lookup of revocation marks by Secret name. A Secret keeps its
 * earlier mark, so that a site that missed the revoking Secret still revokes. A new Secret gets the latest mark of any
 * other.
 */
export function earlierMarks(out: string, fileName: string): (secretName: string) => string | undefined {
  const secrets = unlessUnreadable(() => readdirSync(out)).flatMap((site) => {
    const file = join(out, site, fileName);
    return unlessUnreadable(() => parseDocuments(readFileSync(file, "utf8"), file).documents);
  });
  const marks = new Map(secrets.map(({ value }) => [digText(value, "metadata", "name"), revocationMarkOf(value)]));
  const given = [...marks.values()].filter((mark) => mark !== undefined);
  const latest = given.sort().at(-1);
  return (secretName) => (marks.has(secretName) ? marks.get(secretName) : latest);
}
