import { X509Certificate } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { ipsecSite } from "../support/ipsec-resources.ts";
import { readDocuments } from "../support/lab.ts";
import { cli, folderWith, sdewan, yamlOf } from "../support/offline.ts";
import test from "../support/serial.ts";

const sites = ["--site", "alpha=192.0.2.2,192.0.2.130", "--site", "bravo", "--site", "charlie=198.51.100.2"];

test("pair writes a mesh that check accepts, with a CA for each pair and only a site's own keys", (t) => {
  const out = folderWith(t);
  const paired = cli([
    "pair",
    "--slice",
    "red",
    ...sites,
    "--out",
    out,
    "--ceiling-kbps",
    "20000",
    "--dscp",
    "af41",
    "--json",
  ]);
  t.like(JSON.parse(paired.stdout).sites, [
    { subnet: "10.1.0.0/20" },
    { subnet: "10.1.16.0/20", ports: [] },
    { subnet: "10.1.32.0/20" },
  ]);

  const checked = cli(["check", "--resources", out, "--json"], { nodeFlags: ["--no-addons"] });
  t.is(checked.status, 0);
  const report = JSON.parse(checked.stdout);
  t.deepEqual(report.problems, []);
  t.deepEqual(
    report.sites.map(({ gateways }) => gateways.map(({ role }) => role)),
    [
      ["Server", "Server"],
      ["Client", "Client"],
      ["Client", "Server"],
    ],
  );
  t.like(report.sites[0].slices[0].qos, { ceilingKbps: 20_000, dscpClass: "AF41" });

  const file = join(out, "alpha/red.secrets.yaml");
  const secrets = readDocuments(file);
  t.deepEqual(
    secrets.map(({ metadata }) => metadata.name),
    ["red-alpha-bravo", "red-alpha-charlie"],
  );
  t.is(new Set(secrets.map(({ data }) => new X509Certificate(atob(data.pkiCACertFile)).fingerprint)).size, 2);
  t.is(statSync(file).mode & 0o777, 0o600);
});

test("pair replaces keys only when forced", (t) => {
  const out = folderWith(t);
  const pair = (...more) => cli(["pair", "--slice", "red", ...sites.slice(0, 4), "--out", out, ...more]);
  const keys = () => readFileSync(join(out, "alpha/red.secrets.yaml"), "utf8");
  t.is(pair().status, 0);
  const first = keys();
  t.like(pair(), { status: 1, stdout: "" });
  t.is(keys(), first);
  t.is(pair("--force").status, 0);
  t.not(keys(), first);
});

test("wrong usage exits with 2 and says what to do", (t) => {
  const pair = ["pair", "--slice", "red", "--out", folderWith(t)];
  const cases = [
    [["stauts"], /Did you mean status/],
    [["run", "--resourcse", "x"], /Did you mean --resources/],
    [["run", "--listen", "8700"], /Expected HOST:PORT/],
    [["run", "--listen", "0.0.0.0:8700"], /Add --token-file/],
    [["check"], /nothing to check/],
    [[...pair, "--site", "alpha=192.0.2.2"], /two or more sites/],
    [[...pair, "--site", "alpha", "--site", "bravo"], /have no address/],
    [[...pair, "--site", "../alpha=192.0.2.2", "--site", "bravo"], /expected NAME/],
    [[...pair, "--site", "alpha=127.0.0.1", "--site", "bravo"], /can dial/],
    [[...pair, ...sites, "--add", "delta"], /Leave it out with --add/],
    [[...pair, "--revoke"], /Add --renew NAME/],
    [[...pair, "--add", "delta", "--block", "25"], /prefix length from 17 to 24/],
    [[...pair, ...sites, "--dscp", "AF14"], /Expected one of Default, AF11.*Did you mean/],
    [[...pair, ...sites, "--subnet", "198.51.0.0/16"], /private \/16/],
  ];
  for (const [args, message] of cases) {
    const { status, stderr } = cli(args);
    t.is(status, 2, args.join(" "));
    t.regex(stderr, message);
  }
});

test("check exits with 1 for errors and 0 for warnings, and never shows a stack", (t) => {
  const cwd = folderWith(t, {
    "bad.yaml": "wans: [",
    "utf16.yaml": Buffer.from("\ufefflans: []", "utf16le"),
    "big.yaml": Buffer.alloc(8 * 1024 * 1024 + 1, "#"),
    "bad/a.json": '{"kind": "Secret", "metadata": {"name": 7},\n "data": }}',
    "odd/a.yaml": "apiVersion: batch.sdewan.akraino.org/v1alpha1\nkind: CNFStatus\nmetadata: { name: a }\n",
    "ipsec/a.yaml": "apiVersion: batch.sdewan.akraino.org/v1alpha1\nkind: IpsecHost\nmetadata: { name: a }\n",
  });
  const cases = [
    [["--config", "bad.yaml"], 1, /bad\.yaml:1: expected YAML/],
    [["--config", "utf16.yaml"], 1, /Save it as UTF-8/],
    [["--config", "big.yaml"], 1, /at most 8 MiB/],
    [["--config", "absent.yaml"], 1, /absent\.yaml: no such file/],
    [["--config", "bad"], 1, /expected a file/],
    [["--resources", "bad.yaml"], 1, /not a directory/],
    [["--resources", "bad"], 1, /a\.json:2: expected YAML or JSON/],
    [["--resources", "odd"], 0, /writes the CNFStatus, and reads none/],
    [["--resources", "ipsec"], 1, /It has no sdewanPurpose label/],
  ];
  for (const [args, expected, message] of cases) {
    const { status, stdout, stderr } = cli(["check", ...args], { cwd });
    t.deepEqual([status, stderr], [expected, ""]);
    t.regex(stdout, message);
  }
});

test("check lists each purpose's tunnels and forwards, and says that a daemon runs only one", (t) => {
  const resources = [
    ipsecSite("office", { local_subnet: "192.168.10.0/24", remote_subnet: "172.20.0.0/16" }),
    sdewan("CNFService", "web", { fullname: "web.shop", dport: 8080 }, { labels: { sdewanPurpose: "shop" } }),
  ];
  const cwd = folderWith(t, { "all/all.yaml": yamlOf(resources) });
  t.regex(
    cli(["check", "--resources", "all"], { cwd }).stdout,
    /edge\n {2}IPsec tunnels: IpsecSite\/office to 198.18.0.2 for 172.20.0.0\/16\n\n.*shop\n {2}port forwards: CNFService\/web\n\n.*only one of these 2/,
  );
});

test("a flag can come from the environment, and the command line wins", (t) => {
  const cwd = folderWith(t, { "a.yaml": "lans: [net1]", "b.yaml": "lans: [net2]" });
  const env = { SLICEGATE_CONFIG: "a.yaml", SLICEGATE_SERVICE_HOST: "10.96.0.7" };
  t.regex(cli(["check"], { cwd, env }).stdout, /LANs: net1/);
  t.regex(cli(["check", "--config", "b.yaml"], { cwd, env }).stdout, /LANs: net2/);
});
