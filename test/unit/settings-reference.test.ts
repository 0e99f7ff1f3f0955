import { readFileSync } from "node:fs";
import test from "ava";
import { parse } from "yaml";
import * as z from "zod";
import { settingsSchema } from "../../gateway/settings/schema.ts";

const pages = [
  "configuration",
  "multi-wan",
  "paths",
  "keys",
  "sites",
  "network",
  "hosts",
  "services",
  "namespaces",
  "multipath",
  "lines",
  "ha",
  "all-sites",
];
const sections = new Map(
  pages.flatMap((page) =>
    readFileSync(`docs/${page}.md`, "utf8")
      .split(/^(?:#{2,3} |# (?=[A-Z]))/m)
      .map((section) => [`${page}: ${section.split("\n", 1)[0]}`, section]),
  ),
);

const quality = ["multi-wan: Quality"];
const translation = ["sites: Apps with no second network"];

/** The sections that explain each mapping's keys. */
const places = {
  "": [
    ...["wans", "lans", "slices", "release", "onlySlices, advertise, clusterSubnets", "allowInput", "kernel"].map(
      (title) => `configuration: ${title}`,
    ),
    "configuration: Settings",
    "sites: Sites that cannot be dialled",
    "sites: The hub over the WANs",
    "hosts: Devices with no role",
    "all-sites: Settings",
  ],
  wans: ["lines: Settings", "configuration: wans"],
  "wans.adaptive": ["lines: Settings"],
  "wans.track": ["multi-wan: Tracking"],
  "wans.track.quality": quality,
  "wans.track.quality.recovery": quality,
  slices: [
    "configuration: slices",
    "network: Settings",
    "services: Settings",
    "namespaces: Settings",
    "multipath: Settings",
    ...translation,
  ],
  "slices.classes": ["multipath: Classes"],
  "slices.share": ["network: Existing LANs"],
  "slices.allow": ["network: Who may reach what"],
  "slices.expose": translation,
  "slices.reach": translation,
  paths: ["paths: Probes"],
  "paths.quality": quality,
  "paths.quality.recovery": quality,
  keys: ["keys: Settings"],
  dns: ["services: dns"],
  ha: ["ha: Settings"],
  allowInput: ["configuration: allowInput"],
  policies: ["multi-wan: Policies"],
  "policies.members": ["multi-wan: Policies"],
  "policies.thresholds": quality,
  "policies.thresholds.recovery": quality,
  rules: ["multi-wan: Rules"],
  kernel: ["configuration: kernel"],
};

/** Each mapping in a schema with its fields. Lists and users' own names add nothing to a path. */
function mappingsOf(schema, path = []) {
  if (schema instanceof z.ZodObject) {
    const inner = Object.entries(schema.shape).flatMap(([key, field]) => mappingsOf(field, [...path, key]));
    return [[path.join("."), schema.shape], ...inner];
  }
  const inner =
    schema.def.innerType ?? schema.def.in ?? schema.def.element ?? schema.def.valueType ?? schema.def.options?.at(-1);
  return inner ? mappingsOf(inner, path) : [];
}

const mappings = new Map(mappingsOf(settingsSchema));

/** The rows of each table of settings, with the fields that their section is about. */
const rows = [...sections].flatMap(([title, section]) => {
  const shapes = Object.keys(places).flatMap((path) => (places[path].includes(title) ? mappings.get(path) : []));
  return (section.match(/^\| (Key|Setting) .*\n(\|.*\n)+/gm) ?? []).flatMap((table) => {
    const [heads, , ...body] = table.trim().split("\n");
    const cells = (line) => line.split("|").map((cell) => cell.trim());
    return body.map(cells).map((row) => ({
      title,
      keys: row[1].match(/\w+/g),
      standard: row[cells(heads).indexOf("Default")],
      text: row.join(" "),
      fields: Object.assign({}, ...shapes),
    }));
  });
});

test("each setting is explained in its section", (t) => {
  t.deepEqual([...mappings.keys()].sort(), Object.keys(places).sort());
  for (const [path, shape] of mappings) {
    const named = places[path].flatMap((title) => [
      ...title.split(/[:,] /),
      ...[...sections.get(title).matchAll(/`(\w+)[`:]/g)].map(([, key]) => key),
    ]);
    const unexplained = Object.keys(shape).filter((key) => !named.includes(key));
    t.deepEqual(unexplained, [], path);
  }
});

test("each key in a table is a setting, with the default and the range that stand there", (t) => {
  t.true(rows.length > 50);
  for (const { title, keys, standard, text, fields } of rows) {
    for (const key of keys) t.true(key in fields, `${title}: ${key}`);
    if (keys.length > 1) continue;
    const field = fields[keys[0]];
    const given = field.safeParse(undefined).data;
    if (standard !== undefined && ["string", "number", "boolean"].includes(typeof given)) {
      const written = standard.replaceAll("`", "");
      t.is(typeof given === "number" ? Number(written) : written, typeof given === "number" ? given : String(given));
    }
    const [least, most] = / (\d+) to (\d+)\. /.exec(text)?.slice(1).map(Number) ?? [];
    if (most === undefined) continue;
    const taken = [least - 1, least, most, most + 1].filter((value) => field.safeParse(value).success);
    t.deepEqual(taken, [least, most], keys[0]);
  }
});

test("the defaults on the pages of paths and keys are the schema's", (t) => {
  for (const title of ["paths: Probes", "keys: Settings"]) {
    const [, example] = /```yaml\n([^`]*)```\s+These are the defaults/.exec(sections.get(title));
    t.deepEqual(settingsSchema.parse(parse(example)), settingsSchema.parse({}), title);
  }
});
