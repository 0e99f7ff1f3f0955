// What runs of `pair` do to the files under `--out`.
import { cpSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Transaction } from "../../gateway/pair/transaction.ts";
import { filesIn } from "../support/fleet.ts";
import { readDocuments } from "../support/lab.ts";
import { cli, folderWith } from "../support/offline.ts";
import test from "../support/serial.ts";

const flagsOfTwo = ["--site", "cloud=192.0.2.2", "--site", "shop1"];
const sites = [...flagsOfTwo, "--site", "shop2"];
const both = (...names) => names.flatMap((name) => [`${name}/red.secrets.yaml`, `${name}/red.yaml`]);
const secretsOf = (...names) => names.map((name) => `${name}/red.secrets.yaml`);
let made;

/** A folder with a cloud and two shops. Their keys are made once. */
function fleet(t) {
  const out = folderWith(t, made);
  const run = (flags, options) => cli(["pair", "--slice", "red", "--out", out, ...flags], options);
  if (!made) t.is(run([...sites, "--port", "30100", "--ceiling-kbps", "5000"]).status, 0);
  made ??= filesIn(out);
  return {
    out,
    run,
    /** Runs `pair`, checks that it lists just the files that it has changed, and returns those. */
    changes(...flags) {
      const before = filesIn(out);
      const { status, stdout, stderr } = run([...flags, "--json"]);
      t.is(status, 0, stderr);
      const after = filesIn(out);
      const changed = Object.keys({ ...before, ...after }).filter((file) => before[file] !== after[file]);
      const listed = JSON.parse(stdout).changes.map(({ file }) => file.slice(out.length + 1));
      t.deepEqual(listed.sort(), changed.sort());
      return changed.filter((file) => file !== "red.layout");
    },
    refuses(message, ...flags) {
      const before = filesIn(out);
      const { status, stderr } = run(flags);
      t.regex(stderr, message);
      t.deepEqual([status, filesIn(out)], [1, before]);
    },
    edit(file, from, to) {
      const text = readFileSync(join(out, file), "utf8");
      t.not(text.replace(from, to), text);
      writeFileSync(join(out, file), text.replace(from, to));
    },
    secrets: (site) => readDocuments(join(out, site, "red.secrets.yaml")),
    remove: (...paths) => paths.forEach((path) => rmSync(join(out, path), { recursive: true })),
  };
}

const markOf = ({ metadata }) => metadata.annotations?.["slicegate/revoked-at"];

test("adding, renewing and removing a site change only its files and its peers', and keep the settings", (t) => {
  const { out, changes, secrets } = fleet(t);
  const [toShop1, toShop2] = secrets("cloud");
  t.deepEqual(changes("--add", "shop3"), both("cloud", "shop3"));
  t.deepEqual(secrets("cloud").slice(0, 2), [toShop1, toShop2]);
  t.is(readDocuments(join(out, "shop3/red.yaml"))[0].spec.qosProfileDetails.bandwidthCeilingKbps, 5000);
  t.is(statSync(join(out, "shop3/red.secrets.yaml")).mode & 0o777, 0o600);

  t.deepEqual(changes("--renew", "shop2"), secretsOf("cloud", "shop2"));
  t.is(markOf(secrets("cloud")[1]), undefined);
  t.deepEqual(changes("--renew", "shop2", "--revoke"), secretsOf("cloud", "shop2"));
  t.regex(markOf(secrets("cloud")[1]), /^2.*Z$/);
  t.deepEqual(secrets("cloud")[0], toShop1);

  t.deepEqual(changes("--remove", "shop2"), both("cloud", "shop2"));
  t.deepEqual(changes("--renew", "all"), secretsOf("cloud", "shop1", "shop3"));
  t.deepEqual(changes(), []);
  const checked = JSON.parse(cli(["check", "--resources", out, "--json"]).stdout);
  t.deepEqual([checked.problems, checked.sites.map(({ gateways }) => gateways.length)], [[], [2, 1, 1]]);
  t.notRegex(filesIn(out)["red.layout"], /[\w+/]{40}/, "the layout has nothing as long as a key");
});

test("--force with one more site keeps the others' keys, and --relay says what the relay must set", (t) => {
  const { run, changes, secrets } = fleet(t);
  const before = secrets("cloud");
  t.deepEqual(changes("--site", "shop0", ...sites, "--force"), both("cloud", "shop0"));
  t.deepEqual(secrets("cloud").slice(0, 2), before);
  t.regex(run(["--relay", "cloud"]).stdout, /cloud relays only if.*\n.*red: { transit: true }/);
  t.deepEqual(changes("--no-relay"), ["shop0/red.yaml", "shop1/red.yaml", "shop2/red.yaml"]);
  t.deepEqual(changes("--remove", "shop0,shop2", "--protocol", "tcp"), both("cloud", "shop0", "shop1", "shop2"));
  t.regex(atob(secrets("shop1")[0].data.ovpnConfigFile), /^proto tcp$/m);
});

test("an edit of the layout reaches the sites, unless it would move or lose something", (t) => {
  const { changes, refuses, edit, secrets } = fleet(t);
  edit("red.layout", "name: shop1,", "name: shop1, qos: { ceilingKbps: 900 },");
  edit("shop2/red.yaml", /\n/g, "\r\n");
  t.deepEqual(changes(), ["shop1/red.yaml"]);
  const [{ data }] = secrets("shop1");
  t.is(changes("--namespace", "shops").length, 6);
  t.like(secrets("shop1"), [{ metadata: { namespace: "shops" }, data }]);
  edit("red.layout", "port: 30102", "port: 30200");
  refuses(/red\.layout:\d+: pairs\[1\]: .*red\.yaml:\d+ has port 30102 .* never moves/);
  edit("red.layout", /pairs:[^]*/, "");
  edit("red.layout", "10.1.32.0/20", "10.1.64.0/20");
  refuses(/sites\[2\]\.block: .* has 10\.1\.32\.0\/20 for shop2/);
  edit("red.layout", /.*name: shop2.*\n/, "");
  refuses(/shop2 is not under sites.*--remove shop2/);
  edit("red.layout", /$/, "  - name: shop2\n");
  t.deepEqual(changes(), [], "the lost block and pairs come back from the files");
  t.is(markOf(secrets("cloud")[1]), undefined);
});

test("a folder with no layout is taken up as it is, unless an edit of its files would be lost", (t) => {
  const { changes, refuses, edit, remove, out } = fleet(t);
  remove("red.layout", "shop2");
  edit("shop1/red.yaml", "CeilingKbps: 5000", "CeilingKbps: 700");
  edit("cloud/red.yaml", "NodePort\n", "LoadBalancer\n");
  refuses(/cloud\/red\.yaml:\d+: spec\.gatewayConnectivityType: .*cannot keep that/, "--add", "shop3");
  edit("cloud/red.yaml", "LoadBalancer\n", "NodePort\n");
  refuses(/would move the servers' ports.*30100/, "--add", "shop3", "--port", "31000");
  t.deepEqual(changes("--add", "shop3"), [...both("cloud"), "shop2/red.yaml", ...both("shop3")]);
  t.regex(filesIn(out)["red.layout"], /name: shop1, block: 10\.1\.16\.0\/20, qos: { ceilingKbps: 700 }/);

  cpSync(join(out, "shop1"), join(out, ".shop1"), { recursive: true });
  changes("--remove", "shop1");
  remove("red.layout");
  cpSync(join(out, ".shop1"), join(out, "shop1"), { recursive: true });
  refuses(/pairs shop1 with cloud, whose own files do not.*has left the slice/);
});

test("the files that release 0.1.0 wrote are taken up unchanged, and a user's own are left alone", (t) => {
  const own = { "values/red.yaml": "cluster: cloud\n", "cloud/notes.txt": "the rack by the door\n" };
  const out = folderWith(t, { ...filesIn("test/unit/fixtures/pair-0.1.0"), ...own });
  const before = filesIn(out);
  const { sites, changes } = JSON.parse(cli(["pair", "--slice", "red", "--out", out, "--json"]).stdout);
  t.deepEqual(changes, [{ file: join(out, "red.layout"), action: "created" }]);
  t.like(filesIn(out), before);
  t.deepEqual(sites[0].portRanges, ["30100-30103", "30106-30107"]);

  rmSync(join(out, "red.layout"));
  const blue = cli(["pair", "--slice", "blue", "--out", out, "--json", "--port", "30100", ...flagsOfTwo]);
  t.deepEqual(JSON.parse(blue.stdout).sites[0].ports, [30104, 30105], "another slice keeps off its ports");
});

test("a site whose Secrets are kept elsewhere gets its edits, and keeps its keys", (t) => {
  const { changes, edit, remove } = fleet(t);
  remove("shop1", "shop2/red.secrets.yaml");
  t.deepEqual(changes("--days", "400"), ["shop1/red.yaml"]);
  edit("red.layout", "192.0.2.2", "192.0.2.3");
  t.deepEqual(changes(), ["cloud/red.yaml", "shop1/red.yaml", "shop2/red.yaml"]);
  t.deepEqual(changes("--renew", "shop1"), secretsOf("cloud", "shop1"));
});

test("Secrets that cannot be read are replaced only on request, and revoked ones never come back", (t) => {
  const { out, changes, refuses, edit, secrets } = fleet(t);
  edit("red.layout", "port: 30100", 'port: 30100, revokedAt: "2999-01-01T00:00:00.000Z"');
  edit("cloud/red.secrets.yaml", /$/, "---\nkind: Secret\nmetadata: { name: mine }\n");
  t.deepEqual(changes("--renew", "shop1,shop2", "--revoke"), secretsOf("cloud", "shop1", "shop2"));
  t.is(markOf(secrets("cloud")[0]), "2999-01-01T00:00:00.001Z", "a mark never goes back");
  t.like(secrets("cloud")[2], { metadata: { name: "mine" } });
  edit("shop1/red.secrets.yaml", /ovpnConfigFile: .*/, "ovpnConfigFile: ENC[AES256_GCM,data:abc]");
  refuses(/shop1\/red\.secrets\.yaml has no usable keys.*decrypt it.*--renew shop1/, "--add", "shop3");
  t.deepEqual(changes("--renew", "shop1"), secretsOf("cloud", "shop1"));

  const mark = markOf(secrets("cloud")[1]);
  for (const file of secretsOf("cloud", "shop1", "shop2")) writeFileSync(join(out, file), made[file]);
  t.deepEqual(changes(), secretsOf("cloud", "shop1", "shop2"), "a backup does not bring revoked keys back");
  t.is(markOf(secrets("cloud")[1]), mark);

  changes("--remove", "shop1");
  writeFileSync(join(out, "red.layout"), made["red.layout"]);
  t.deepEqual(changes(), both("cloud", "shop1"));
  t.truthy(markOf(secrets("cloud")[0]), "nor does an older layout, at a peer that missed the removal");
});

test("a run that is killed at any write is finished or undone by the next, which lists its files", (t) => {
  const whole = fleet(t);
  const files = whole.changes("--remove", "shop1");
  const nodeFlags = ["--import", new URL("../support/killed-at-write.mjs", import.meta.url).href];
  let step = 0;
  for (;;) {
    const { out, run } = fleet(t);
    const env = { ...process.env, KILL_AT_WRITE: String(++step) };
    if (run(["--remove", "shop1"], { nodeFlags, env }).signal !== "SIGKILL") break;
    // The next run is the same command, or one that asks for nothing.
    const isRepeated = step % 2 === 0;
    const { changes } = JSON.parse(run([...(isRepeated ? ["--remove", "shop1"] : []), "--json"]).stdout);
    const isUndone = !isRepeated && changes.length === 0;
    t.deepEqual(filesIn(out), isUndone ? made : filesIn(whole.out), `step ${step}`);
    if (!isUndone) t.is(changes.length, files.length + 1);
  }
  t.true(step > 10);
});

test("a run that cannot write changes nothing, and two runs never overlap", async (t) => {
  const { out, refuses } = fleet(t);
  writeFileSync(join(out, "shop3"), "");
  refuses(/Cannot write .*shop3.*writable folder/, "--add", "shop3");
  mkdirSync(join(out, "shop4/red.yaml"), { recursive: true });
  refuses(/Cannot read .*shop4\/red\.yaml/, "--remove", "shop1");
  await Transaction.open(`${out}/.`, "red");
  refuses(/Another pair is at work/, "--remove", "shop1");
});
