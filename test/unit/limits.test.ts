import { readFileSync } from "node:fs";
import test from "ava";
import { downwardApi } from "../../deploy/lab/site.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { distinct } from "../../native/collections/diff.ts";
import { excessOf, grouped } from "../../native/parsing/extent.ts";
import { limits } from "../../native/parsing/limits.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";
import { excesses, nested, times } from "../support/excesses.ts";
import { sdewan, siteFrom } from "../support/offline.ts";

test("each limit is on the configuration page", (t) => {
  const [, section] = readFileSync("docs/configuration.md", "utf8").split("## Limits");
  const written = [...section.matchAll(/^\|[^|]+\| (\d[\d,]*(?: [KM]iB)?)/gm)].map(([, figure]) => figure);
  const spelt = ([name, most]) =>
    name.endsWith("Bytes") ? (most < 2 ** 20 ? `${most / 1024} KiB` : `${most / 2 ** 20} MiB`) : grouped(most);
  t.deepEqual(distinct(written).sort(), distinct(Object.entries(limits).map(spelt)).sort());
});

test("what is just within a limit is taken", (t) => {
  const depths = [100, 101];
  t.deepEqual(
    depths.map((depth) => parseDocuments(nested(depth), "f").problems.length),
    [0, 1],
  );
  t.deepEqual(
    depths.map((depth) => parseDocuments(`${"- ".repeat(depth)}a`, "f").problems.length),
    [0, 1],
  );
  t.deepEqual(
    depths.map((depth) => excessOf(JSON.parse(nested(depth))) !== undefined),
    [false, true],
  );
  // One anchor may serve every rule.
  const { value } = parseSettings(`rules:\n- &rule { policy: default }\n${"- *rule\n".repeat(4999)}`, "f");
  t.is(value.routing.rules.length, 5000);
});

test("a file of nothing but mistakes gives a few problems", (t) => {
  const wrong = `advertise:\n- &row x\nrules:\n- &rule { source: [${"x,".repeat(500)}] }\n${"- *rule\n".repeat(300)}`;
  for (const text of [wrong, `[${",".repeat(100_000)}]`, "]".repeat(100_000)]) {
    const { value, problems } = parseSettings(text, "f");
    t.true(value === undefined && problems.length > 0 && problems.length <= 100);
  }
});

test("a limit that only several objects or sources pass together is named, and the first ones run", (t) => {
  const devices = times(61, (n) => ({ name: `w${n}`, interface: `w${n}`, gwipaddress: `192.0.2.${n + 1}` }));
  const items = [
    sdewan("Mwan3Policy", "one", { members: [{ network: "w0", metric: 1, weight: 1 }] }),
    sdewan("Mwan3Rule", "last", { policy: "one" }),
    sdewan("FirewallZone", "z", { network: ["w0"] }),
    ...times(5001, (n) => sdewan("FirewallRule", `r${n}`, { src: "z", target: "ACCEPT" })),
    ...times(251, (n) => sdewan("CNFRouteRule", `r${n}`, { src: `10.0.${n}.0/24`, table: "40" })),
  ];
  const site = siteFrom(t, {
    annotations: downwardApi({ "k8s.plugin.opnfv.org/nfn-network": { interface: devices } }),
    mwan3: "config rule\noption use_policy default\n".repeat(5000),
    resources: JSON.stringify({ kind: "List", items }),
  });
  const told = excesses(site).map(({ message }) => /at most ([\d,]+ \w+)/i.exec(message)[1].replace(",", ""));
  t.deepEqual(told.sort(), ["250 CNFRouteRules", "5000 input", "5000 rules", "60 WANs"]);
  t.deepEqual([site.multiWan.wans.length, site.multiWan.rules.length], [60, 5000]);
});
