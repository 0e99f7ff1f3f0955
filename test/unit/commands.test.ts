import { readFileSync } from "node:fs";
import test from "ava";
import { checkNames } from "../../gateway/doctor/finding.ts";
import { grants } from "../../gateway/doctor/permissions.ts";
import { readDocuments } from "../support/lab.ts";
import { cli } from "../support/offline.ts";

const page = readFileSync("docs/commands.md", "utf8");
const sections = new Map(page.split(/^#{2,3} /m).map((section) => [section.split("\n", 1)[0], section]));
const commands = [...cli(["--help"]).stdout.matchAll(/^ {2}(\w+) (?:\[options\]|<)/gm)].map(([, name]) => name);
const flagsOf = new Map(
  commands.map((name) => [
    name,
    [...cli([name, "--help"]).stdout.matchAll(/^ {2}(--[\w-]+)/gm)].map(([, flag]) => flag),
  ]),
);

function firstCells(section) {
  return [...section.matchAll(/^\| (`[^|]+)\|/gm)].map(([, cell]) => cell);
}

/** Those in a section's tables, and in the shared tables that its line "Also takes" links to. */
function documentedFlags(title) {
  const section = sections.get(title) ?? "";
  const shared = [...(/^Also takes .*/m.exec(section)?.[0] ?? "").matchAll(/\[([^\]]+)\]\(#/g)].map(([, name]) =>
    [...sections.keys()].find((one) => one.toLowerCase() === name.toLowerCase()),
  );
  return [...firstCells(section).flatMap((cell) => cell.match(/--[\w-]+/g) ?? []), ...shared.flatMap(documentedFlags)];
}

test("the reference has each command with exactly its flags", (t) => {
  t.true(commands.length >= 10);
  t.deepEqual([...page.matchAll(/^\| \[`(\w+)`\]/gm)].map(([, name]) => name).sort(), commands.toSorted());
  for (const [name, flags] of flagsOf) t.deepEqual(documentedFlags(name).sort(), flags.toSorted(), name);
});

test("the reference has each of doctor's checks", (t) => {
  t.deepEqual(
    firstCells(sections.get("Checks")).map((cell) => cell.replace(/[` ]/g, "")),
    [...checkNames],
  );
});

test("the commands on the task pages exist, with their flags", (t) => {
  const tasks = ["add-site", "renew-site", "revoke-site", "upgrade", "take-wan-out", "troubleshooting"];
  const uses = tasks.flatMap((task) => [
    ...readFileSync(`docs/${task}.md`, "utf8").matchAll(/(?:`|^ *|\$ |sudo |-- )slicegate ([a-z]+)([^`|>#\n]*)/gm),
  ]);
  t.true(uses.length >= 30);
  for (const [use, name, rest] of uses)
    t.true((rest.match(/--[\w-]+/g) ?? []).every((flag) => flagsOf.get(name).includes(flag)) && flagsOf.has(name), use);
});

test("doctor asks for what deploy/rbac.yaml grants", (t) => {
  const spelt = (rules) =>
    rules
      .flatMap(({ group, apiGroups = [group], resources, verbs }) =>
        apiGroups.flatMap((one) => resources.flatMap((resource) => verbs.map((verb) => `${verb} ${one}/${resource}`))),
      )
      .sort();
  // A rule for one named object is the state Secret's, which doctor asks for only if --state-secret is given.
  const granted = readDocuments("deploy/rbac.yaml").map(({ rules }) =>
    spelt(rules.filter((rule) => !rule.resourceNames)),
  );
  t.deepEqual([grants.clusterWide, grants.ownNamespace, grants.hub, grants.sliceNamespace].map(spelt), granted);
});
