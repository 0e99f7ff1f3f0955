// A cluster's exports, a slice's namespaces and the settings of services, when they are wrong or too large.
import test from "ava";
import { ExportReader } from "../../gateway/cluster/services/export-reader.ts";
import { readKubeSliceExport, readMcsExport } from "../../gateway/cluster/services/exports.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { resolveNamespaces } from "../../gateway/slices/namespaces.ts";
import { exportsCodec } from "../../gateway/store/services.ts";
import { limits } from "../../native/parsing/limits.ts";
import { addressesFrom, http, portsUpTo, times } from "../support/catalog.ts";

test("an export over a limit is refused or cut, with a reason for its condition", (t) => {
  const [metadata, place] = [{ name: "web", namespace: "retail" }, { slice: "red" }];
  const mcs = ({ ports = [http], data = [], spec }) =>
    readMcsExport({ metadata, spec }, place, { spec: { ports } }, [{ spec: { ports }, data }], () => undefined);
  const kubeSlice = (count, more) => {
    const ports = portsUpTo(count).map(({ port }) => ({ containerPort: port }));
    const spec = { slice: "red", selector: { matchLabels: { app: "web" } }, ports, ...more };
    return readKubeSliceExport({ metadata, spec }, place, []);
  };
  const outcome = ({ exported, fault }) => (exported ? (fault?.message ?? "whole") : fault.reason);
  const readings = [
    [mcs({ ports: portsUpTo(32) }), /^whole$/],
    [mcs({ ports: portsUpTo(33) }), /^TooManyPorts$/],
    [mcs({ spec: { exportedLabels: { k: "x".repeat(1024) } } }), /^TooLarge$/],
    [kubeSlice(16), /^whole$/],
    [kubeSlice(17), /^InvalidPorts$/],
    [kubeSlice(1, { selector: {} }), /^InvalidSelector$/],
    [kubeSlice(1, { aliases: times(9, (index) => `a${index}.example`) }), /^Only up to 8 aliases/],
  ];
  for (const [reading, wanted] of readings) t.regex(outcome(reading), wanted);
  const crowded = mcs({
    data: addressesFrom("10.244.0.1", 1001).map((address, index) => ({ address, isReady: index > 0 })),
  });
  t.regex(outcome(crowded), /^Only 1000 of its endpoints are used/);
  t.is(crowded.exported.backends.filter(({ isReady }) => isReady).length, 1000, "the ready ones come first");
});

test("a cluster's exports count as known only once their lists have been read, and not when they come", async (t) => {
  let isSettled = false;
  const watches = { areSettled: () => isSettled, of: () => undefined, podsIn: () => undefined };
  const reader = new ExportReader(watches, exportsCodec.empty, () => undefined);
  await reader.read();
  isSettled = true;
  t.false(reader.hasReadAll);
  await reader.read();
  t.true(reader.hasReadAll);
});

test("a hub cannot give a slice Kubernetes' namespaces, another slice's, or too many", (t) => {
  const profileOf = (name, applicationNamespaces) => ({
    name,
    subject: { object: `WorkerSliceConfig/${name}` },
    profile: { isolationEnabled: false, applicationNamespaces, allowedNamespaces: [] },
  });
  const profiles = [
    profileOf("red", ["retail", "kube-system", "Not A Name"]),
    profileOf("blue", ["retail", "depot"]),
    profileOf(
      "green",
      times(limits.namespacesPerSlice + 1, (index) => `n${index}`),
    ),
  ];
  const { groups, problems } = resolveNamespaces(profiles, new Map(), new Map());
  t.deepEqual(
    [groups[0].members, groups[1].members, groups[2].members.length],
    [["retail"], ["depot"], limits.namespacesPerSlice],
  );
  t.deepEqual(
    problems.map(({ code }) => code),
    [...Array(3).fill("namespace-refused"), "limit-exceeded"],
  );
});

test("a mistake in the settings of services names its line and its field", (t) => {
  const red = (text) => `slices:\n  blue: { namespaces: [depot] }\n  red:\n    ${text}\n`;
  const entries = (...list) =>
    red(`expose:${list.map((one) => `\n      - { ${one}, to: "192.168.1.20:80" }`).join("")}`);
  const cases = [
    [red("namespaces: [retail, Retail]"), "s:4: slices.red.namespaces[1]: expected a name of up to 63 lower-case"],
    [red("namespaces: [kube-system]"), "s:4: slices.red.namespaces[0]: kube-system is Kubernetes' own."],
    [red("namespaces: [depot]"), "s:4: slices.red.namespaces[0]: depot is already in slice blue."],
    [red(`namespaces: [${times(251, (index) => `n${index}`)}]`), "s:4: slices.red.namespaces: expected at most 250"],
    [red("namespace: [retail]"), 's:4: slices.red.namespace: unknown key. Did you mean "namespaces"?'],
    [red("isolationEnabled: sure"), "s:4: slices.red.isolationEnabled: expected true or false"],
    [red("serviceAddresses: fd00::/64"), "s:4: slices.red.serviceAddresses: expected an IPv4"],
    [red('aliases: ["*.example"]'), "s:4: slices.red.aliases[0]: expected a DNS name"],
    [red("spread: [orders]"), "s:4: slices.red.spread[0]: expected SERVICE.NAMESPACE or *"],
    [entries("name: orders, port: 80"), "s:5: slices.red.expose[0].name: expected SERVICE.NAMESPACE"],
    [entries("port: 80"), "s:5: slices.red.expose[0].address: "],
    [entries("name: a.b, port: 80", "name: a.b, port: 80"), "s:6: slices.red.expose[1]: a.b:80/tcp is listed twice."],
    [
      entries("name: a.b, port: 80", "name: a.b, port: 81, address: 10.1.16.9"),
      "s:6: slices.red.expose[1]: the entries of a.b differ in address.",
    ],
    [
      entries(...times(33, (index) => `name: a.b, port: ${index + 1}`)),
      "s:37: slices.red.expose[32]: a service has at most 32 ports.",
    ],
    ["dns:\n  port: 0", "s:2: dns.port: expected a whole number from 1 to 65535"],
    ['dns:\n  interfaces: ["a b"]', "s:2: dns.interfaces[0]: expected a device name"],
  ];
  for (const [text, message] of cases) {
    const { value, problems } = parseSettings(text, "s");
    t.deepEqual([value, problems[0]?.message.slice(0, message.length)], [undefined, message]);
  }
});
