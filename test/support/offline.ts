// For tests that need neither root nor a kernel.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { stringify } from "yaml";
import { slicegate } from "../../deploy/lab/cli.ts";
import { gatewayName } from "../../gateway/pair/layout.ts";
import { applyRequest } from "../../gateway/pair/request.ts";
import { gatewayOf, secretOf, sliceConfigOf } from "../../gateway/pair/resources.ts";
import { resolveSite } from "../../gateway/site/site.ts";
import { InputFiles } from "../../gateway/sources/inputs.ts";
import { noSiteMemory, noSourceMemory } from "../../gateway/store/memory.ts";

export function folderWith(t, files = {}) {
  const folder = mkdtempSync(join(tmpdir(), "slicegate-test-"));
  t.teardown(() => rmSync(folder, { recursive: true, force: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export function cli(args, options = {}) {
  const [node, ...rest] = slicegate(...args);
  return spawnSync(node, [...(options.nodeFlags ?? []), ...rest], { encoding: "utf8", ...options });
}

export function yamlOf(documents) {
  return documents.map((document) => stringify(document, { aliasDuplicateObjects: false })).join("---\n");
}

/** `devices` maps names to prefixes. */
export function networkWith(devices = {}, defaultRoutes = []) {
  const entries = Object.entries(devices).map(([name, prefixes], index) => [
    name,
    {
      name,
      index: index + 2,
      mtu: 1500,
      up: true,
      carrier: true,
      mac: "020000000001",
      options: {},
      forwards: [],
      addresses: prefixes.map((prefix) => ({ prefix })),
    },
  ]);
  return { devices: new Map(entries), defaultRoutes };
}

/** Reads inputs as the daemon does. `resources` is a list of objects or a file's text. */
export function siteFrom(
  t,
  {
    config,
    annotations,
    mwan3,
    resources,
    cluster,
    purpose,
    names,
    foreignRules,
    ipsec,
    innerRoutes,
    clusterResolvers = [],
    network = networkWith(),
    memory = noSiteMemory,
    sources = noSourceMemory,
    nowMs = Date.now(),
  },
) {
  const text = Array.isArray(resources) ? yamlOf(resources) : resources;
  const folder = folderWith(t, {
    "settings.yaml": config ?? "",
    annotations: annotations ?? "",
    mwan3: mwan3 ?? "",
    "resources/all.yaml": text ?? "",
  });
  const paths = {
    config: join(folder, "settings.yaml"),
    annotations: join(folder, "annotations"),
    mwan3: join(folder, "mwan3"),
    resources: join(folder, "resources"),
  };
  const files = new InputFiles(paths, sources);
  const inputs = { ...files.read(), clusterResolvers };
  const site = resolveSite(
    inputs,
    { cluster, purpose, names, foreignRules, ipsec, innerRoutes, restPort: 8700, healthPort: 8701 },
    network,
    memory,
    nowMs,
  );
  const problems = site.problems.map((problem) => ({
    ...problem,
    message: problem.message.replaceAll(`${folder}/`, ""),
  }));
  return { ...site, problems, sources: files.memory };
}

const request = {
  slice: "red",
  settings: { namespace: "demo" },
  sites: ["alpha", "bravo", "charlie"].map((name, index) => ({ name, addresses: [`192.0.2.${index + 1}`] })),
  firstPort: 30001,
  qos: { ceilingKbps: 20_000, guaranteedKbps: 10_000, priority: 1, dscpClass: "AF11" },
};
let made;

/** Making RSA keys takes longer than most test files, so those of one run share them. */
async function sharedKeys(serverName, clientName) {
  const file = join(process.env.TEST_RUN_FOLDER, `${serverName}.json`);
  if (!existsSync(file)) {
    const { makePairKeys } = await import("../../gateway/pair/certificates.ts");
    writeFileSync(`${file}.${process.pid}`, JSON.stringify(await makePairKeys(serverName, clientName, 30)));
    renameSync(`${file}.${process.pid}`, file);
  }
  return JSON.parse(readFileSync(file, "utf8"));
}

/** Bravo's objects in a slice of three: it is alpha's client and charlie's server. Each call gives a fresh copy. */
export async function bravoResources() {
  made ??= (async () => {
    const { layout } = applyRequest(undefined, request, "");
    const [toAlpha, , toCharlie] = layout.pairs;
    const objects = { config: sliceConfigOf(layout, layout.sites[1]) };
    for (const [name, pair, role] of [
      ["client", toAlpha, "Client"],
      ["server", toCharlie, "Server"],
    ]) {
      const keys = await sharedKeys(
        gatewayName("red", pair.server, pair.client),
        gatewayName("red", pair.client, pair.server),
      );
      objects[name] = gatewayOf(layout, pair, role);
      objects[`${name}Secret`] = secretOf(layout, pair, role, keys);
    }
    return JSON.stringify(objects);
  })();
  return JSON.parse(await made);
}

export function editSecretText(secret, key, edit) {
  secret.data[key] = Buffer.from(edit(Buffer.from(secret.data[key], "base64").toString())).toString("base64");
}

/** An SDEWAN resource of the purpose `edge`. */
export function sdewan(kind, name, spec, metadata = {}) {
  return {
    apiVersion: "batch.sdewan.akraino.org/v1alpha1",
    kind,
    metadata: { name, labels: { sdewanPurpose: "edge" }, ...metadata },
    spec,
  };
}
