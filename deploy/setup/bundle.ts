import { chmodSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";
import { leaveOutKubernetesApi, requireLazyBuiltins } from "./left-out.ts";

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

rmSync("dist", { recursive: true, force: true });
await build({
  entryPoints: {
    slicegate: "gateway/cli/main.ts",
    demo: "deploy/demo/main.ts",
    "parser-worker": "gateway/sources/parser-worker.ts",
  },
  outdir: "dist",
  bundle: true,
  // Each command is a chunk, so the daemon does not carry the certificate library that only `pair` needs.
  splitting: true,
  // Node keeps the source in memory. Names stay, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  platform: "node",
  format: "esm",
  target: "node20.19",
  // Fastify requires these only for its default schema compilers and for `inject`, none of which we use.
  external: ["@fastify/ajv-compiler", "@fastify/fast-json-stringify-compiler", "light-my-request"],
  plugins: [leaveOutKubernetesApi, requireLazyBuiltins],
  // The bundled CommonJS packages call require(), which an ES module lacks.
  banner: {
    js: 'import { createRequire as makeRequire } from "node:module"; const require = makeRequire(import.meta.url);',
  },
  logLevel: "warning",
});
writeFileSync("dist/page.html", await page());
chmodSync("dist/slicegate.js", 0o755);
