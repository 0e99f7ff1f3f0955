import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { slicegate } from "../../deploy/lab/cli.ts";
import { downwardApi, writeWhole } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import { asInPod, daemonFlags } from "../support/doctor.ts";
import { gather, leaksIn, materialOf } from "../support/gather.ts";
import { editResources, readDocuments, stoppedSites, writeDocuments } from "../support/lab.ts";
import { sdewan } from "../support/offline.ts";
import { secretsFile } from "../support/paths.ts";
import test from "../support/serial.ts";

const lastApplied = "kubectl.kubernetes.io/last-applied-configuration";
const [token, password] = ["bearer-of-this-lab-only", "horse-battery-of-this-lab"];

/** Puts keys and passwords wherever a careless admin might. Resolves to the texts of the files that have some. */
function strew(site, secret, keyLine) {
  const { settings, annotations, mwan3, resources } = site.files;
  const append = (file, text) => writeWhole(file, `${readFileSync(file, "utf8")}\n${text}\n`);
  const copy = { [lastApplied]: JSON.stringify(secret) };
  append(settings, `# ${password}`);
  append(annotations, downwardApi({ [lastApplied]: secret, "vault/password": password }));
  append(mwan3, `package network\nconfig interface 'dsl'\n\toption device 'net9'\n\toption password '${password}'`);
  editResources(site, "Secret", ({ metadata }) => (metadata.annotations = copy));
  editResources(site, "WorkerSliceGateway", ({ metadata }) => (metadata.annotations = copy));
  const others = {
    "broken.yaml": `${stringify(secret)}  : [`,
    "kubeconfig.yaml": stringify({
      apiVersion: "v1",
      kind: "Config",
      users: [{ name: "u", user: { token: password } }],
    }),
  };
  for (const [name, text] of Object.entries(others)) writeWhole(join(resources, name), text);
  writeDocuments(join(resources, "more.yaml"), [
    sdewan("IpsecSite", "branch", { pre_shared_key: password }),
    { apiVersion: "v1", kind: "Secret", metadata: { name: "plain" }, stringData: { password } },
    sdewan("CNFRoute", "pasted", { dst: "192.168.77.0/24", dev: "net3", note: keyLine }),
  ]);
  const more = ["red.yaml", "red.secrets.yaml", "more.yaml", ...Object.keys(others)].map((name) =>
    join(resources, name),
  );
  return [settings, annotations, mwan3, ...more];
}

test("the archive has what a bug report needs and no key, with the daemon up or down", async (t) => {
  const { alpha, bravo, lab } = await stoppedSites(t);
  const [secret] = readDocuments(secretsFile(bravo));
  const material = [...materialOf(secret), token, password];
  const tokenFile = join(bravo.folder, "token");
  writeFileSync(tokenFile, token);
  const strewn = strew(bravo, secret, material[2]);
  await alpha.start();
  bravo.daemon = bravo.cli("run", ...daemonFlags(bravo), "--token-file", tokenFile);
  await bravo.daemon.prints(/gateway red-bravo-alpha is up/);
  await until("the keys to be stored", () => existsSync(join(bravo.files.state, "keys.json")));

  // The search finds each place that has a key, in whatever form, so it would find one in the archive.
  const sources = [...strewn, tokenFile, ...["keys.json", "sources.json"].map((name) => join(bravo.files.state, name))];
  const raw = Object.fromEntries(sources.map((file) => [file, readFileSync(file, "utf8")]));
  const shifted = Object.fromEntries(["", "a", "ab"].map((lead) => [`after ${lead}`, btoa(lead + material[2])]));
  t.deepEqual(leaksIn({ ...raw, ...shifted }, material), [...sources, ...Object.keys(shifted)]);

  const inPod = await asInPod(bravo, [...daemonFlags(bravo), "--token-file", tokenFile]);
  const { files, summary } = await gather(bravo, [], inPod);
  t.deepEqual(leaksIn(files, material), []);
  t.deepEqual(summary.files.toSorted(), Object.keys(files).sort());
  t.like(JSON.parse(files["daemon/status.json"]).gateways, [{ name: "red-bravo-alpha" }]);
  const expected = {
    "versions.json": /"openvpn": "2\./,
    "doctor.txt": /^ok +wan net1/m,
    "daemon/plan.json": /"inSync"/,
    "daemon/services.json": /"services"/,
    "daemon/history.json": /"outages"[^]*"trafficRttMs"/,
    "daemon/events.json": /gateway red-bravo-alpha is up/,
    "inputs/settings.yaml": /uploadKbps: 100000/,
    "inputs/mwan3": /config interface dsl\n\toption device net9/,
    "inputs/pod-devices.json": /provider-net1/,
    "inputs/resources.yaml": /# The rest is left out[^]*name: pasted[^]*commonName: red-bravo-alpha[^]*gatewaySubnet/,
    "kernel/nftables.txt": /table inet slicegate/,
    "kernel/routes.jsonl": /"table":21001.*"gateway":"198\.51\.100\.1"/,
    "kernel/rules.jsonl": /"priority":21660/,
    "kernel/queues.jsonl": /"device":"net1".*htb-class/,
    "kernel/sysctls.json": /ip_forward": "1"/,
  };
  for (const [name, pattern] of Object.entries(expected)) t.regex(files[name] ?? "", pattern, name);
  const metrics = bravo.pod.start([
    "curl",
    "--noproxy",
    "*",
    "-sf",
    "--oauth2-bearer",
    token,
    "127.0.0.1:8700/metrics",
  ]);
  t.is("daemon/metrics.txt" in files, (await metrics.ended) === 0);

  await bravo.daemon.stop();
  const stored = await gather(bravo, ["--state-dir", bravo.files.state]);
  t.deepEqual(leaksIn(stored.files, material), []);
  t.like(stored.summary.leftOut, [{ name: "daemon/" }]);
  for (const name of Object.keys(expected).filter((one) => /^(inputs|kernel)/.test(one)))
    t.regex(stored.files[name] ?? "", expected[name], name);

  // Each input flag names a file that is something else, and another program's rule quotes the token.
  await bravo.pod.nft(`table ip other { chain c { accept comment "${token}"; }; }`);
  const astray = [
    "--config",
    secretsFile(bravo),
    "--mwan3",
    tokenFile,
    "--annotations",
    join(bravo.files.state, "keys.json"),
  ];
  const wrong = await gather(bravo, [...astray, "--token-file", tokenFile]);
  t.deepEqual(leaksIn(wrong.files, material), []);
  for (const name of ["inputs/settings.yaml", "inputs/mwan3", "inputs/pod-devices.json", "kernel/nftables.txt"])
    t.true(
      wrong.summary.leftOut.some((part) => part.name === name),
      name,
    );

  const told = await bravo.pod.start([...inPod, ...slicegate("gather")]).succeeds();
  const [, file] = /^Left out daemon\/: No daemon answers[^]*^Wrote \d+ files, .* to (.*)\.$/m.exec(told);
  t.true(file.startsWith(join(lab.folder, "slicegate-")));
  t.is(statSync(file).mode & 0o777, 0o600);
  const refused = bravo.cli("gather", "--out", join(lab.folder, "absent/report.tar.gz"));
  t.is(await refused.ended, 1);
  t.regex(refused.stderr, /cannot be written: no such file.*--out/);
});
