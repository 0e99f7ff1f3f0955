import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import test from "ava";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { problemCodes } from "../../native/errors/problem.ts";
import { drawChart } from "../bench/chart.ts";

const pages = [
  "README.md",
  "CHANGELOG.md",
  "CONTRIBUTING.md",
  ...readdirSync("deploy/examples").map((name) => `deploy/examples/${name}/README.md`),
  ...readdirSync("docs").map((name) => `docs/${name}`),
].filter((name) => name.endsWith(".md"));

test("each link in the docs leads to a file, and to a heading in it", (t) => {
  const anchorsOf = (page) =>
    [...readFileSync(page, "utf8").matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = pages.flatMap((page) =>
    [...readFileSync(page, "utf8").matchAll(/\]\(([^):#]*)(?:#([^)]*))?\)/g)].flatMap(([link, path, anchor]) => {
      const target = path ? join(dirname(page), path) : page;
      return existsSync(target) && (!anchor || anchorsOf(target).includes(anchor)) ? [] : `${page} ${link}`;
    }),
  );
  t.deepEqual(broken, []);
});

test("each source file that the docs name is there, and the architecture page has each folder", (t) => {
  const namedIn = (page) =>
    [...readFileSync(page, "utf8").matchAll(/`((?:gateway|native|cnf|tc|test|deploy)\/[\w./-]+)`/g)].map(
      ([, path]) => path,
    );
  t.deepEqual(
    pages.flatMap(namedIn).filter((path) => !existsSync(path)),
    [],
  );
  const folders = ["gateway", "native"].flatMap((top) => readdirSync(top).map((name) => `${top}/${name}`));
  const unnamed = folders.filter((path) => !namedIn("docs/architecture.md").includes(path));
  t.deepEqual(
    unnamed.filter((path) => !["native/build", "native/binding.gyp"].includes(path)),
    [],
  );
});

test("the problems page lists each code with its severity", (t) => {
  const rows = readFileSync("docs/problems.md", "utf8").matchAll(/^\| `([\w-]+)` +\| (\w+)/gm);
  t.deepEqual(Object.fromEntries([...rows].map(([, code, severity]) => [code, severity])), problemCodes);
});

test("the settings in the docs are valid", (t) => {
  const examples = pages.flatMap((page) => [
    ...readFileSync(page, "utf8").matchAll(/```yaml\n( *# settings\.yaml\n[^`]*)```/g),
  ]);
  t.true(examples.length >= 2);
  for (const [, text] of examples) t.deepEqual(parseSettings(text, "docs").problems, []);
});

test("the chart is drawn from the figures on its page", (t) => {
  t.is(readFileSync("docs/throughput.svg", "utf8"), drawChart());
});
