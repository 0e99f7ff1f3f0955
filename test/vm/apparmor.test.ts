import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { stoppedSites, tunnelsOf } from "../support/lab.ts";
import { addSettings, pathsOf, untilCarriedBy, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { secretFiles, startStockClient } from "../support/stock-openvpn.ts";
import { unitValue, withUnitPrivileges } from "../support/systemd-unit.ts";

function parser(action) {
  const program = join(process.env.SLICEGATE_TEST_VM, "sbin/apparmor_parser");
  execFileSync(program, [
    "--config-file",
    "/dev/null",
    "--base",
    "test/vm",
    "--skip-cache",
    action,
    "test/vm/openvpn.apparmor",
  ]);
}

test.before(() => {
  // On a host, systemd-tmpfiles makes this for the openvpn package.
  mkdirSync("/run/openvpn", { recursive: true });
  parser("--replace");
});
test.after.always(() => parser("--remove"));

function withMounts(script) {
  return ["unshare", "--mount", "sh", "-ec", `${script}\nexec "$@"`, "mounts"];
}

/** The unit's privileges, and a /run that is read-only but for these folders. */
function asService(writable) {
  const binds = writable.map((folder) => `mount --bind ${folder} ${folder}`);
  return [...withMounts([...binds, "mount -o remount,bind,ro /run"].join("\n")), ...withUnitPrivileges];
}

const asTheUnit = asService(unitValue("ReadWritePaths").map((path) => path.replace(/^-/, "")));
/** It has every capability, no profile of its own, and a /run that starts empty. */
const asPrivilegedPod = withMounts("mount -t tmpfs run /run");

function assertConfined(t, site) {
  const pids = tunnelsOf(site.daemon);
  t.is(pids.length, 2);
  for (const pid of pids) {
    t.is(readFileSync(`/proc/${pid}/attr/apparmor/current`, "utf8"), "openvpn (enforce)\n");
    t.regex(readFileSync(`/proc/${pid}/status`, "utf8"), /^Uid:\t65534\t65534.*^CapEff:\t0+1000$/ms);
  }
}

test("under AppArmor a host's servers and a pod's clients pair, and carry on while the daemon is stalled", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  const refused = lab.start(["openvpn", "--config", alpha.files.settings]);
  await refused.ended;
  t.regex(refused.output, /Error opening configuration file/, "the profile is enforced");

  for (const site of [alpha, bravo]) addSettings(site, { keys: { renegotiateSeconds: 4 } });
  await alpha.start([], asTheUnit);
  await bravo.start(["--log-level", "debug"], asPrivilegedPod);
  await untilSettled([alpha, bravo]);
  for (const site of [alpha, bravo]) assertConfined(t, site);
  t.true(await untilPings(bravo.app.host, alpha.app.address));

  const count = (pattern) => bravo.daemon.output.match(pattern).length;
  const [handshakes, sessions] = [count(/Control Channel: TLS/g), count(/Initialization Sequence Completed/g)];
  alpha.daemon.signal("SIGSTOP");
  await until("each path to renegotiate twice", () => count(/Control Channel: TLS/g) >= handshakes + 4);
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.is(count(/Initialization Sequence Completed/g), sessions);
  alpha.daemon.signal("SIGCONT");

  t.is(await alpha.daemon.stop(), 0);
  t.deepEqual(readdirSync("/run/openvpn"), []);
});

test("under AppArmor a pod's server pings a stock client by itself", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  await alpha.start([], asPrivilegedPod);
  // The peer is another machine, which the profile does not cover.
  const program = join(lab.folder, "openvpn");
  copyFileSync("/usr/sbin/openvpn", program);
  const [{ port }] = pathsOf(await alpha.status());
  const place = { address: alpha.wan("net1").address, port, program };
  const client = await startStockClient(bravo, `${secretFiles(bravo).ovpnConfigFile}verb 3\n`, place);
  await untilCarriedBy(alpha, "net1");
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.regex(client.output, /PUSH_REPLY.*,ping 1,ping-restart 5\b/);

  alpha.daemon.signal("SIGSTOP");
  // The client gives up after 5 s of silence.
  await sleep(7000);
  t.notRegex(client.output, /Inactivity timeout/);
  t.is(client.output.match(/TUN\/TAP device \w+ opened/g).length, 1, "it has kept its device");
});

test("under AppArmor, status names the folder that an older unit keeps read-only", async (t) => {
  const { alpha } = await stoppedSites(t);
  await alpha.start([], asService([]));
  const { gateways } = await alpha.until("it tells why", ({ gateways }) => /AppArmor/.test(JSON.stringify(gateways)));
  t.regex(JSON.stringify(gateways), /read-only file system.*ReadWritePaths=-\/run\/openvpn/);
});
