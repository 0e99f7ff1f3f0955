// Which files are the inputs.
import { readdirSync, statSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { reasonOf } from "../../native/errors/failure.ts";
import { problem, refusal, type Outcome } from "../../native/errors/problem.ts";
import type { HaFlags } from "../settings/ha.ts";

export const defaultAnnotationsFile = "/tmp/podinfo/annotations";

export interface InputPaths extends HaFlags {
  config?: string;
  annotations?: string;
  mwan3?: string;
  resources?: string;
  purpose?: string;
}

/** An input that is one file. Its kind is also the key of its last good text in the state directory. */
export interface SingleFile {
  kind: "settings" | "annotations" | "labels" | "mwan3";
  file: string;
  /** No flag names it, so it is no problem if it is missing. */
  isOptional: boolean;
}

/** Returns the path of the pod's labels file, which the same downwardAPI volume can hold beside the annotations. */
export function labelsFileBeside(annotationsFile: string): string {
  return join(dirname(annotationsFile), "labels");
}

export function singleFilesOf({ config, annotations, mwan3 }: InputPaths): SingleFile[] {
  const annotationsFile = annotations ?? defaultAnnotationsFile;
  const files: SingleFile[] = [
    { kind: "annotations", file: annotationsFile, isOptional: annotations === undefined },
    { kind: "labels", file: labelsFileBeside(annotationsFile), isOptional: true },
  ];
  if (config !== undefined) files.push({ kind: "settings", file: config, isOptional: false });
  if (mwan3 !== undefined) files.push({ kind: "mwan3", file: mwan3, isOptional: false });
  return files;
}

const deepestLevel = 4;
const resourceFileName = /\.(ya?ml|json)$/i;

/**
 * Sorts the names and drops hidden ones. Those are editors' temporary files, and the kubelet's `..data`, which the
 * other names link into.
 */
function wantedNames(names: readonly string[]): string[] {
  return names.filter((name) => !name.startsWith(".") && name !== "lost+found").sort();
}

/** Returns the YAML and JSON files in a folder and its subfolders, sorted. Throws if a folder cannot be read. */
export function listResourceFiles(folder: string, level: number = 0): string[] {
  return wantedNames(readdirSync(folder)).flatMap((name) => {
    const path = join(folder, name);
    if (resourceFileName.test(name)) return path;
    const isFolder = statSync(path, { throwIfNoEntry: false })?.isDirectory();
    return isFolder && level < deepestLevel ? listResourceFiles(path, level + 1) : [];
  });
}

async function isFolderAt(path: string): Promise<boolean> {
  try {
    return (await stat(path)).isDirectory();
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes((error as NodeJS.ErrnoException).code ?? "")) return false;
    throw error;
  }
}

/** As `listResourceFiles`, but without blocking. Each folder that it visits is added to `folders`. */
export async function findResourceFiles(folder: string, folders: Set<string>, level: number = 0): Promise<string[]> {
  folders.add(folder);
  const found: string[][] = [];
  for (const name of wantedNames(await readdir(folder))) {
    const path = join(folder, name);
    if (resourceFileName.test(name)) found.push([path]);
    else if (level < deepestLevel && (await isFolderAt(path)))
      found.push(await findResourceFiles(path, folders, level + 1));
  }
  return found.flat();
}

export function unreadableFolder(folder: string, error: unknown): Outcome<never> {
  const message = `${folder}: ${reasonOf(error)}. Give --resources a folder that can be read.`;
  return refusal(problem("file-unreadable", { object: `File/${folder}` }, message));
}
