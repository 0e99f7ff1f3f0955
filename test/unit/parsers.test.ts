import test from "ava";
import fc from "fast-check";
import { parse } from "yaml";
import { parseDownwardApi } from "../../cnf/annotations/downward-api.ts";
import { readPodDevices } from "../../cnf/annotations/pod-devices.ts";
import { parseMwan3Syntax, readMwan3 } from "../../cnf/uci/mwan3.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { readOpenVpnProfile } from "../../gateway/credentials/openvpn-profile.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { anyForwarding } from "../../gateway/doctor/flows.ts";
import { parseLogLine, parseManagementLine } from "../../gateway/engines/openvpn/notices.ts";
import { parseResourceFile } from "../../gateway/kube/resources.ts";
import { decodeReport, encodeReport } from "../../gateway/paths/report.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { Failure } from "../../native/errors/failure.ts";
import { hasErrors } from "../../native/errors/problem.ts";
import { readIptables } from "../../native/filters/from-iptables.ts";
import { readNftables } from "../../native/filters/from-nftables.ts";
import { dropsOf } from "../../native/filters/walk.ts";
import { LastGood } from "../../native/parsing/last-good.ts";
import { applyEdits, edits, mutated, promptly, pumped, reshaped, runs } from "../support/mutations.ts";
import { bravoResources, networkWith, siteFrom, yamlOf } from "../support/offline.ts";
import * as samples from "../support/samples.ts";

const bravo = await bravoResources();
const profileText = atob(bravo.clientSecret.data.ovpnConfigFile);
const path = {
  port: 30_001,
  standing: "good",
  active: true,
  metered: false,
  loaded: false,
  swamped: false,
  oldKeys: true,
  cost: 1,
};

/** Whether the input was taken. A refusal must say why. */
function taken({ value, problems }) {
  if (value === undefined && !hasErrors(problems)) throw new Error("refused with no error");
  return !hasErrors(problems);
}

function readsProfile(text) {
  const origin = { object: "Secret/s", locate: () => "s" };
  return taken(readOpenVpnProfile({ body: { stringData: { ovpnConfigFile: text } }, origin }));
}

function drops(read) {
  try {
    return dropsOf(read(), { ...anyForwarding, from: "net3", to: "net1" }).length > 0;
  } catch (error) {
    if (error instanceof Failure) return false;
    throw error;
  }
}

/** Each has valid samples, and a reader that is true of those and may throw nothing. */
const parsers = {
  settings: [[samples.settings], (text) => taken(parseSettings(text, "f"))],
  "resource files": [
    [
      yamlOf([bravo.config, bravo.client]),
      JSON.stringify({ kind: "List", items: samples.sdewanResources.slice(0, 3) }),
    ],
    (text) => !hasErrors(parseResourceFile(text, "f").problems),
  ],
  annotations: [
    [samples.annotations],
    (text) => {
      const file = parseDownwardApi(text, "f");
      return taken(file) && taken(readPodDevices(file.value, "f"));
    },
  ],
  "mwan3 files": [
    [samples.mwan3],
    (text) => {
      const file = parseMwan3Syntax(text, "f");
      return taken(file) && taken(readMwan3(file.value, "f", new LastGood(new Map())));
    },
  ],
  "OpenVPN profiles": [[profileText], readsProfile],
  "management lines": [samples.managementLines, parseManagementLine],
  "OpenVPN's log lines": [samples.logLines, parseLogLine],
  "probe reports": [
    [encodeReport({ wanReturns: 1, pairId: 7, paths: [path, path] }, 3)],
    (_, bytes) => decodeReport(bytes),
  ],
  "iptables listings": [[samples.iptables], (text) => drops(() => readIptables(text, 4, "nft"))],
  "nftables listings": [[JSON.stringify(samples.nftables)], (text) => drops(() => readNftables(text, text))],
};

for (const [name, [valid, reader]] of Object.entries(parsers)) {
  const read = (bytes) => reader(bytes.toString(), bytes);

  test(`${name}: damaged and random ones are read or refused, and long ones in linear time`, (t) => {
    for (const sample of valid) t.truthy(read(Buffer.from(sample)));
    fc.assert(
      fc.property(mutated(valid), (bytes) => void read(bytes)),
      runs(400),
    );
    fc.assert(
      fc.property(pumped(valid), ({ build }) => promptly(() => read(build(100_000)))),
      { ...runs(name.endsWith("lines") ? 100 : 10), endOnFailure: true },
    );
  });
}

test("the check of time catches a pattern that backtracks", (t) => {
  const backtracks = ({ build }) => promptly(() => /\w+\w+\w+!/.test(build(100_000).toString()), 20);
  t.throws(() => fc.assert(fc.property(pumped(["word"]), backtracks), { ...runs(1), endOnFailure: true }));
});

test("a key or a certificate that is damaged inside its base64 is read or refused", (t) => {
  const blocks = profileText.match(/(?<=-----BEGIN (CERTIFICATE|PRIVATE KEY)-----\n)[^-]+/g);
  t.is(blocks.length, 3);
  const inPlace = edits.map((list) => list.slice(0, 1).map((edit) => ({ ...edit, overwrites: true })));
  const reads = (block, list) => {
    const damaged = applyEdits(Buffer.from(block, "base64"), list).toString("base64");
    readsProfile(profileText.replace(block, `${damaged.replace(/.{64}(?!$)/g, "$&\n")}\n`));
  };
  fc.assert(fc.property(fc.constantFrom(...blocks), inPlace, reads), runs(150));
});

test("an nftables listing of another shape is read or refused", (t) => {
  const reads = (listing) => void drops(() => readNftables(JSON.stringify(listing), ""));
  t.notThrows(() => fc.assert(fc.property(reshaped(samples.nftables), reads), runs(500)));
});

test("chains that call each other many times over are walked once each", (t) => {
  const chains = Array.from({ length: 15 }, (_, level) => `c${level}`);
  const calls = ["FORWARD", ...chains].flatMap((chain, level) => Array(10).fill(`-A ${chain} -j c${level}`));
  const text = ["*filter", ":FORWARD DROP", ...chains.map((chain) => `:${chain} -`), ...calls].join("\n");
  promptly(() => t.true(drops(() => readIptables(text, 4, "nft"))));
});

test("inputs with odd values in their fields still give a site and a plan", (t) => {
  const prefixes = { net0: ["10.1.16.1/20"], net1: ["192.0.2.2/25"], net2: ["192.0.2.130/25"] };
  const network = networkWith({ ...prefixes, net3: ["192.168.1.1/24"] });
  const valid = {
    settings: parse(samples.settings, { merge: true }),
    annotations: samples.annotationValues,
    resources: [bravo.config, bravo.client, bravo.clientSecret, ...samples.sdewanResources],
  };
  const plan = ({ settings = null, annotations, resources }) => {
    const texts = { config: JSON.stringify(settings), annotations: downwardApi({ ...annotations }) };
    const list = JSON.stringify({ kind: "List", items: resources });
    const site = siteFrom(t, { ...texts, mwan3: samples.mwan3, resources: list, cluster: "bravo", network });
    planSite(site, network, healthOf(undefined, network));
    return site;
  };
  const { problems, paths } = plan(valid);
  t.deepEqual([problems.filter(({ severity }) => severity === "error"), paths.length], [[], 2]);
  fc.assert(
    fc.property(reshaped(valid), (inputs) => void plan(inputs)),
    runs(100),
  );
});
