import { chmodSync, rmSync } from "node:fs";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
await build({
  entryPoints: { slicegate: "gateway/cli/main.ts", demo: "deploy/demo/main.ts" },
  outdir: "dist",
  bundle: true,
  // Each command is a chunk, so the daemon does not carry the certificate library that only `pair` needs.
  splitting: true,
  platform: "node",
  format: "esm",
  target: "node20.19",
  // The bundled CommonJS packages call require(), which an ES module lacks.
  banner: {
    js: 'import { createRequire as makeRequire } from "node:module"; const require = makeRequire(import.meta.url);',
  },
  logLevel: "warning",
});
chmodSync("dist/slicegate.js", 0o755);
