// Two changes to the bundle. Each is kept because it saves 3 MiB or more of the daemon's memory.
import type { Plugin } from "esbuild";

/**
 * Replaces the Kubernetes client's generated API and its HTTP library with empty modules. We use only its `KubeConfig`
 * parser, and Node keeps all loaded source in memory, run or not. node-fetch would also load `punycode`, of which Node
 * warns.
 */
export const leaveOutKubernetesApi: Plugin = {
  name: "leave-out-kubernetes-api",
  setup(build) {
    const unseen = new Set(["node-fetch", "./gen/index.js"]);
    build.onResolve({ filter: /^(node-fetch|\.\/gen\/index\.js)$/ }, ({ path, importer }) => {
      if (!importer.includes("/node_modules/@kubernetes/client-node/")) return undefined;
      unseen.delete(path);
      return { path, namespace: "left-out" };
    });
    build.onLoad({ filter: /./, namespace: "left-out" }, () => ({ contents: "module.exports = {};" }));
    // After an upgrade, the package may reach the same code by another name.
    build.onEnd(() => ({ errors: [...unseen].map((name) => ({ text: `Nothing imports ${name} any more.` })) }));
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
