import { execFileSync } from "node:child_process";
import { chmodSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build, type BuildOptions } from "esbuild";
import { leaveOutKubernetesApi } from "./left-out.ts";

/** An entry point of the page with all that it imports, as the element that holds it. */
async function inlined(entryPoint: string, tag: "script" | "style"): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: [entryPoint],
    bundle: true,
    minify: true,
    write: false,
    format: "iife",
    target: "es2022",
    logLevel: "warning",
  });
  return `<${tag}>${outputFiles.map(({ text }) => text).join("")}</${tag}>`;
}

/** One file, so that the page needs no other route. It carries uPlot, and so uPlot's licence. */
async function page(): Promise<string> {
  const parts: Record<string, string> = {
    style: await inlined("gateway/page/styles/main.css", "style"),
    script: await inlined("gateway/page/main.ts", "script"),
  };
  const html = readFileSync("gateway/page/index.html", "utf8");
  const licence = readFileSync("node_modules/uplot/LICENSE", "utf8");
  return `${html.replace(/<!-- (style|script) -->/g, (_, name: string) => parts[name] ?? "")}<!-- uPlot: ${licence} -->\n`;
}

const forNode = {
  bundle: true,
  // Node keeps the source in memory. Names stay, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  platform: "node",
  target: "node20.19",
  logLevel: "warning",
} satisfies BuildOptions;

/** A bundle in this format must set `bundleUrl` in its banner. */
const commonJs = {
  ...forNode,
  format: "cjs",
  define: { "import.meta.url": "bundleUrl" },
  // A script from V8's cache cannot call import(). A module that is imported so is still evaluated only then.
  supported: { "dynamic-import": false },
} satisfies BuildOptions;

rmSync("dist", { recursive: true, force: true });
await Promise.all([
  build({
    ...commonJs,
    entryPoints: ["gateway/cli/program.ts"],
    outfile: "dist/program.js",
    // Fastify requires these only for its default schema compilers and for `inject`, none of which we use.
    external: ["@fastify/ajv-compiler", "@fastify/fast-json-stringify-compiler", "light-my-request"],
    plugins: [leaveOutKubernetesApi],
    // program.ts, beside this file, calls the function.
    banner: { js: '(function (module, require, bundleUrl) { "use strict";' },
    footer: { js: "})" },
  }),
  build({
    ...commonJs,
    entryPoints: ["deploy/demo/main.ts"],
    outfile: "dist/demo.cjs",
    banner: { js: '"use strict"; const bundleUrl = require("node:url").pathToFileURL(__filename).href;' },
  }),
  build({
    ...forNode,
    format: "esm",
    entryPoints: { slicegate: "deploy/setup/launcher.ts" },
    outdir: "dist",
  }),
  build({
    ...forNode,
    format: "esm",
    entryPoints: {
      "parser-worker": "gateway/sources/parser-worker.ts",
      "election-worker": "gateway/ha/thread/worker.ts",
      "address-worker": "gateway/ha/thread/address-worker.ts",
    },
    outdir: "dist",
    // The bundled CommonJS packages call require(), which an ES module lacks.
    banner: {
      js: 'import { createRequire as makeRequire } from "node:module"; const require = makeRequire(import.meta.url);',
    },
  }),
]);
writeFileSync("dist/page.html", await page());
chmodSync("dist/slicegate.js", 0o755);

// V8 refuses a cache that was made under other flags, and `check` would take its own flags from the environment.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(NODE_OPTIONS|SLICEGATE_)/.test(name)),
);
const command = ["check", "--config", "deploy/setup/sample-settings.yaml"];
execFileSync(process.execPath, ["--import=tsx", "deploy/setup/write-code-cache.ts", ...command], {
  env,
  encoding: "utf8",
});
