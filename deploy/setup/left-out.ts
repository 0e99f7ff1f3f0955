// A change to the bundle that saves 3 MiB or more of the daemon's memory.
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
