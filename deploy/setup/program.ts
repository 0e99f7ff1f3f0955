// Loads the program's bundle with V8's code cache, which Node 20 has only for a script and not for a module.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { Script } from "node:vm";

/** What gateway/cli/program.ts exports. */
interface Program {
  runCommand(): Promise<void>;
  loadDaemon(): Promise<void>;
}

/** The bundle is one function expression, which takes what Node would give to a CommonJS module. */
type Bundle = (module: { exports?: Program }, require: NodeJS.Require, bundleUrl: string) => void;

/** A cache suits only the Node that made it. V8 checks its own version, but not Node's patches to it. */
export function cacheOf(bundle: URL): URL {
  return new URL(`program-${process.version}-${process.arch}.cache`, bundle);
}

function readCache(bundle: URL): Buffer | undefined {
  try {
    return readFileSync(cacheOf(bundle));
  } catch {
    return undefined;
  }
}

/** Without a cache that V8 accepts, the program is compiled from its source, and only starts more slowly. */
export function loadProgram(bundle: URL): { program: Program; script: Script } {
  const source = readFileSync(bundle, "utf8");
  const script = new Script(source, { filename: fileURLToPath(bundle), cachedData: readCache(bundle) });
  const module: Parameters<Bundle>[0] = {};
  (script.runInThisContext() as Bundle)(module, createRequire(bundle), bundle.href);
  if (!module.exports) throw new Error(`${bundle.pathname} is not slicegate's bundle`);
  return { program: module.exports, script };
}
