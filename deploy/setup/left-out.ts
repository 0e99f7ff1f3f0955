import type { Plugin } from "esbuild";

/** By package: its imports that serve only what we never call. Node keeps all loaded source in memory, run or not. */
const unusedImports: Record<string, string[]> = {
  // Its own requests and generated API. node-fetch would also load `punycode`, of which Node warns.
  "@kubernetes/client-node": ["node-fetch", "./gen/index.js"],
  // Schema compilers, and `inject`.
  fastify: ["@fastify/ajv-compiler", "@fastify/fast-json-stringify-compiler", "light-my-request"],
  // Transports.
  pino: ["thread-stream"],
};

/** Fastify calls a compiler's module at start-up for a function that it may call later; only that second call fails. */
function standIn(name: string): string {
  return `module.exports = () => () => { throw new Error("${name} is left out of the bundle"); };`;
}

export const leaveOutUnused: Plugin = {
  name: "leave-out-unused",
  setup(build) {
    const unmet = new Set(Object.values(unusedImports).flat());
    build.onResolve({ filter: new RegExp(`^(${[...unmet].join("|")})$`) }, ({ path, importer }) => {
      const owner = Object.keys(unusedImports).find((name) => importer.includes(`/node_modules/${name}/`));
      if (!owner || !unusedImports[owner]?.includes(path)) return undefined;
      unmet.delete(path);
      return { path, namespace: "left-out" };
    });
    build.onLoad({ filter: /./, namespace: "left-out" }, ({ path }) => ({ contents: standIn(path) }));
    // After an upgrade, a package may reach the same code by another name.
    build.onEnd(() => ({ errors: [...unmet].map((name) => ({ text: `Nothing imports ${name} any more.` })) }));
  },
};

/**
 * An `import` of a built-in module reads every export, also those that load something large when read: undici for
 * http's WebSocket, and all root certificates for tls. `require` does not.
 */
export const requireLazyBuiltins: Plugin = {
  name: "require-lazy-builtins",
  setup(build) {
    build.onResolve({ filter: /^(node:)?(http|tls)$/ }, ({ path, kind }) =>
      kind === "import-statement" ? { path, namespace: "required" } : undefined,
    );
    build.onLoad({ filter: /./, namespace: "required" }, ({ path }) => ({
      contents: `module.exports = require("${path}");`,
    }));
  },
};
