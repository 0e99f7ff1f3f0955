import { readFileSync } from "node:fs";
import test from "ava";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { problemCodes } from "../../native/values/problem.ts";

test("the problems page lists each code with its severity", (t) => {
  const rows = readFileSync("docs/problems.md", "utf8").matchAll(/^\| `([\w-]+)` +\| (\w+)/gm);
  t.deepEqual(Object.fromEntries([...rows].map(([, code, severity]) => [code, severity])), problemCodes);
});

test("the settings in the docs are valid", (t) => {
  const pages = ["README.md", "docs/configuration.md", "docs/multi-wan.md", "docs/paths.md", "docs/sites.md"].map(
    (page) => readFileSync(page, "utf8"),
  );
  const examples = pages.flatMap((page) => [...page.matchAll(/```yaml\n(# settings\.yaml\n[^`]*)```/g)]);
  t.true(examples.length >= 2);
  for (const [, text] of examples) t.deepEqual(parseSettings(text, "docs").problems, []);
});
