import { existsSync, readFileSync } from "node:fs";
import type { RequestOptions } from "node:https";
import { dirname, join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";
import { ExecPlugin } from "./exec-plugin.ts";

/** Reads its files on each call, so that a rotated token or certificate is used from the next connection on. */
export type Credentials = (() => KubeConfig) & { plugin?: ExecPlugin };

/** Returns what `read` does. If that throws, throws a Failure that names `place` and never quotes the file. */
function readOrFail<Value>(place: string, expected: string, read: () => Value): Value {
  try {
    return read();
  } catch (error) {
    // A parser's message may quote the file, which holds a token or a key.
    throw new Failure(`${place}: ${errnoOf(error) === 0 ? `expected ${expected}` : reasonOf(error)}.`);
  }
}

function parseKubeconfig(text: string, folder: string): KubeConfig {
  const config = new KubeConfig();
  config.loadFromString(text);
  config.makePathsAbsolute(folder);
  if (!URL.canParse(config.getCurrentCluster()?.server ?? "")) throw new Error();
  return config;
}

export function fromKubeconfig(file: string): Credentials {
  let last: { text: string; parsed: KubeConfig } | undefined;
  const read = (): KubeConfig =>
    readOrFail(file, "a kubeconfig whose current context names a cluster", () => {
      // Parsing takes longer than the request that it is for.
      const text = readFileSync(file, "utf8");
      if (text !== last?.text) last = { text, parsed: parseKubeconfig(text, dirname(file)) };
      // The caller may change its copy.
      const config = new KubeConfig();
      config.loadFromOptions(last.parsed);
      return config;
    });
  return Object.assign(read, { plugin: new ExecPlugin(file) });
}

function fromToken(server: string, folder: string, namespace: string | undefined): KubeConfig {
  const config = new KubeConfig();
  const token = readKey(folder, "token");
  const caData = Buffer.from(readKey(folder, "ca.crt")).toString("base64");
  config.loadFromOptions({
    clusters: [{ name: "it", server, caData }],
    users: [{ name: "it", token }],
    contexts: [{ name: "it", cluster: "it", user: "it", namespace }],
    currentContext: "it",
  });
  return config;
}

function readKey(folder: string, key: string): string {
  return readOrFail(join(folder, key), "text", () => new TextDecoder().decode(readFileSync(join(folder, key))).trim());
}

export function optionalKey(folder: string, key: string): string | undefined {
  return existsSync(join(folder, key)) ? readKey(folder, key) : undefined;
}

/** A mounted `kubeslice-hub` Secret, or the hub's own token Secret, which calls the endpoint by another name. */
export function fromHubSecret(folder: string): Credentials {
  return () => {
    const endpoint = optionalKey(folder, "controllerEndpoint") ?? readKey(folder, "endpoint");
    const server = endpoint.includes("://") ? endpoint : `https://${endpoint}`;
    if (!URL.canParse(server)) throw new Failure(`${join(folder, "endpoint")}: expected the hub's URL.`);
    return fromToken(server, folder, optionalKey(folder, "namespace"));
  };
}

export function fromServiceAccount(host: string, port: string, folder: string): Credentials {
  return () =>
    fromToken(`https://${host.includes(":") ? `[${host}]` : host}:${port}`, folder, optionalKey(folder, "namespace"));
}

export function namespaceOf(config: KubeConfig): string | undefined {
  return config.getContextObject(config.getCurrentContext())?.namespace;
}

/**
 * The server's URL and the TLS and authentication options for one request. Throws a Failure if the credentials cannot
 * be used.
 */
export async function connectionOf(
  credentials: Credentials,
): Promise<{ server: string; options: RequestOptions; isProxied: boolean }> {
  const config = credentials();
  const user = config.getCurrentUser();
  // The library would run the plugin for each call.
  const issued = user?.exec ? await credentials.plugin?.credential(user.exec) : undefined;
  if (user && issued) config.users = [{ ...user, exec: undefined, token: issued.token }];
  const options: RequestOptions = {};
  try {
    await config.applyToHTTPSOptions(options);
  } catch (error) {
    throw new Failure(
      `the credentials cannot be used: ${errnoOf(error) === 0 ? "a file or a plugin failed" : reasonOf(error)}`,
    );
  }
  if (issued?.clientCertificateData) {
    options.cert = issued.clientCertificateData;
    options.key = issued.clientKeyData;
  }
  const { server = "", proxyUrl } = config.getCurrentCluster() ?? {};
  return { server: server.replace(/\/+$/, ""), options, isProxied: Boolean(proxyUrl) };
}
