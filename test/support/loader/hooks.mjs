// Loads a TypeScript file and all that it imports as one bundle. Node takes seconds to load the same modules one by one.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";

const { build } = createRequire(import.meta.url)("esbuild");

/** Gives each test's source its own `import.meta.url`, by which it finds the files beside it. */
const keepOwnUrl = {
  name: "keep-own-url",
  setup(build) {
    build.onLoad({ filter: /\/test\/.*\.ts$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replaceAll("import.meta.url", JSON.stringify(pathToFileURL(path))),
      loader: "ts",
    }));
  },
};

async function bundle(file) {
  const { outputFiles } = await build({
    entryPoints: [file],
    outfile: `${file}.js`,
    write: false,
    bundle: true,
    platform: "node",
    format: "esm",
    target: "node20.19",
    external: ["ava", "playwright-core", "esbuild"],
    banner: {
      js: 'import { createRequire as makeRequire } from "node:module"; const require = makeRequire(import.meta.url);',
    },
    plugins: [keepOwnUrl],
    sourcemap: "inline",
    sourcesContent: false,
    logLevel: "silent",
  });
  return outputFiles[0].text;
}

export async function load(url, context, nextLoad) {
  if (!/\.ts(\?bundle)?$/.test(url)) return nextLoad(url, context);
  // AVA would take the first source in the file's map for the test, and look for its snapshots there.
  const source = url.endsWith(".ts") ? `import ${JSON.stringify(`${url}?bundle`)};` : await bundle(fileURLToPath(url));
  return { format: "module", source, shortCircuit: true };
}
