import { parse } from "yaml";
import { bravoResources, cli } from "../support/offline.ts";
import { conformance, upstreamPath, upstreamText } from "../support/upstream.ts";

conformance("each hub's objects are understood, and lack only their Secrets", (t) => {
  for (const year of ["2022", "2025"]) {
    const { sites, problems } = JSON.parse(
      cli(["check", "--json", "--resources", upstreamPath(`kubeslice/hub-${year}`)]).stdout,
    );
    t.deepEqual(
      sites.map(({ cluster, gateways }) => `${cluster} ${gateways.map(({ role }) => role)}`),
      ["alpha Server,Server", "bravo Client,Server", "charlie Client,Client"],
    );
    // The folder holds each gateway twice: before and after its ports were written.
    t.deepEqual([...new Set(problems.map(({ code }) => code))].sort(), ["resource-duplicate", "secret-missing"]);
  }
});

function misfits(value, schema, path) {
  if (schema === undefined) return [`${path} is unknown`];
  if (schema.enum && !schema.enum.includes(value)) return [`${path} is not in the enum`];
  if (Array.isArray(value)) return value.flatMap((item) => misfits(item, schema.items, path));
  if (typeof value !== "object")
    return typeof value === (schema.type === "integer" ? "number" : schema.type) ? [] : [`${path} has another type`];
  return Object.entries(value).flatMap(([key, field]) => misfits(field, schema.properties[key], `${path}.${key}`));
}

conformance("pair's output fits upstream's CRDs and has its Secrets' keys", async (t) => {
  const { config, client, server, clientSecret, serverSecret } = await bravoResources();
  for (const { kind, spec } of [config, client, server]) {
    const crd = parse(upstreamText(`kubeslice/crds-2025/worker.kubeslice.io_${kind.toLowerCase()}s.yaml`));
    t.deepEqual(misfits(spec, crd.spec.versions[0].schema.openAPIV3Schema.properties.spec, kind), []);
  }
  for (const [role, { data }] of [
    ["client", clientSecret],
    ["server", serverSecret],
  ]) {
    t.deepEqual(
      Object.keys(data).sort(),
      Object.keys(JSON.parse(upstreamText(`kubeslice/secret-shape/${role}.secret.json`)).data),
    );
  }
});
