// Node's module hooks for the tests. Each test file runs in a process of its own, and loading its hundreds of modules
// one by one would take longer than most of its tests. So it is loaded as one bundle, made on the spot.
import { readFileSync } from "node:fs";
import { register } from "node:module";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { isMainThread } from "node:worker_threads";

// Node loads this file a second time, on the hooks' thread.
if (isMainThread) register(import.meta.url);

/** Nearly every test loads these, and each has about a hundred files. */
const bundledPackages = ["zod", "yaml"];

export async function load(url, context, nextLoad) {
  if (!url.endsWith(".ts")) return nextLoad(url, context);
  const { build, stop } = await import("esbuild");
  const { devDependencies } = JSON.parse(readFileSync("package.json", "utf8"));
  const file = fileURLToPath(url);
  const { outputFiles } = await build({
    entryPoints: [file],
    bundle: true,
    external: Object.keys(devDependencies).filter((name) => !bundledPackages.includes(name)),
    platform: "node",
    format: "esm",
    target: "node20.19",
    // Nothing is written, but the source map's paths start from here.
    outdir: dirname(file),
    write: false,
    sourcemap: "inline",
    sourcesContent: false,
    banner: {
      js: 'import { createRequire as makeRequire } from "node:module"; const require = makeRequire(import.meta.url);',
    },
  });
  await stop();
  return { format: "module", source: outputFiles[0].text, shortCircuit: true };
}
