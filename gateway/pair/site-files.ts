// The files that `pair` keeps under `--out`: their names, their format, and reading them back.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { Failure, reasonOf } from "../../native/errors/failure.ts";
import { digText } from "../../native/parsing/dig.ts";
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";
import { isSiteName } from "./layout-rules.ts";

export const fileKinds = ["secrets", "resources"] as const;
export type FileKind = (typeof fileKinds)[number];

export interface HeldFile {
  /** Those that can be read. */
  resources: Resource[];
  isDamaged: boolean;
}

/** By site. A site is listed if it has at least one of its files. */
export type HeldFiles = ReadonlyMap<string, Partial<Record<FileKind, HeldFile>>>;

/** Relative to `--out`. */
export function siteFile(slice: string, site: string, kind: FileKind): string {
  return join(site, kind === "secrets" ? `${slice}.secrets.yaml` : `${slice}.yaml`);
}

/** Not `.yaml`, which `kubectl apply -R` and `--resources` would take for a resource. */
export const layoutSuffix = ".layout";

/** Returns undefined if the file or folder is not there. Any other failure is thrown, and never taken for absence. */
function unlessAbsent<Value>(path: string, read: (path: string) => Value): Value | undefined {
  try {
    return read(path);
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw new Failure(`Cannot read ${path}: ${reasonOf(error)}. Check --out and its permissions.`);
  }
}

export function readText(file: string): string | undefined {
  return unlessAbsent(file, () => new TextDecoder().decode(readFileSync(file)));
}

export function listFolder(folder: string): string[] {
  return unlessAbsent(folder, () => readdirSync(folder).sort()) ?? [];
}

function readHeldFile(file: string): HeldFile | undefined {
  const text = readText(file);
  if (text === undefined) return undefined;
  const { documents, problems } = parseDocuments(text, file);
  const resources = documents.map(({ value, locate }): Resource => {
    const [kind, name] = [digText(value, "kind") ?? "", digText(value, "metadata", "name") ?? ""];
    const namespace = digText(value, "metadata", "namespace") ?? "";
    const key = resourceKey({ kind, namespace, name });
    return { kind, name, namespace, key, labels: {}, body: value, origin: { object: `${kind}/${name}`, locate } };
  });
  return { resources, isDamaged: problems.length > 0 };
}

/** Reads the slice's files in every site's folder. */
export function readSiteFiles(out: string, slice: string): HeldFiles {
  const sites = listFolder(out)
    .filter(isSiteName)
    .map((site) => {
      const [secrets, resources] = fileKinds.map((kind) => readHeldFile(join(out, siteFile(slice, site, kind))));
      return [site, { secrets, resources }] as const;
    });
  return new Map(sites.filter(([, { secrets, resources }]) => secrets ?? resources));
}

export function formatDocuments(documents: readonly unknown[]): string {
  // The file stays, so that copying the folder over an earlier one replaces the keys that it had.
  if (documents.length === 0) return "# This site is paired with no other.\n";
  return documents
    .map((document) => stringify(document, { lineWidth: 0, aliasDuplicateObjects: false, version: "1.1" }))
    .join("---\n");
}
