import { statSync, watch, type FSWatcher } from "node:fs";
import { dirname } from "node:path";
import { defaultAnnotationsFile, labelsFileBeside, type InputPaths } from "./inputs.ts";
import { listResourceFiles } from "./resource-folder.ts";

/** An editor empties a file and then fills it. Read in between, it would say that all of its resources are gone. */
const settleMs = 100;
/** Catches what the folders' events miss: a link's target, a subfolder, a folder that was replaced or came later. */
const pollMs = 1000;

function attempt<Value>(action: () => Value): Value | undefined {
  try {
    return action();
  } catch {
    // Reading the inputs reports what is wrong with a path.
    return undefined;
  }
}

/** Calls `onChange` once the input files have changed and come to rest. Returns the way to stop. */
export function watchInputs(paths: InputPaths, onChange: () => void): () => void {
  const { resources } = paths;
  const annotations = paths.annotations ?? defaultAnnotationsFile;
  const files = [paths.config ?? [], paths.mwan3 ?? [], annotations, labelsFileBeside(annotations)].flat();
  const fingerprint = (): string => {
    const listed = resources === undefined ? [] : attempt(() => listResourceFiles(resources));
    const stamps = [...files, ...(listed ?? [])].map((file) => {
      const stats = attempt(() => statSync(file, { throwIfNoEntry: false }));
      return [file, stats?.ino, stats?.size, stats?.ctimeMs];
    });
    return JSON.stringify([listed === undefined, stamps]);
  };

  let reported = fingerprint();
  let settling: NodeJS.Timeout | undefined;
  const look = (): void => {
    if (settling) return;
    const seen = fingerprint();
    if (seen === reported) return;
    settling = setTimeout(() => {
      settling = undefined;
      if (fingerprint() !== seen) return look();
      reported = seen;
      onChange();
    }, settleMs);
  };

  // The kubelet swaps a link beside the file, so it is the folder that must be watched.
  const folders = new Set([...files.map((file) => dirname(file)), resources ?? []].flat());
  const watchers = [...folders].flatMap(
    (folder): FSWatcher[] => attempt(() => [watch(folder, look).on("error", look)]) ?? [],
  );
  const poll = setInterval(look, pollMs);
  return () => {
    clearInterval(poll);
    clearTimeout(settling);
    for (const watcher of watchers) watcher.close();
  };
}
