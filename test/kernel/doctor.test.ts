import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { asInPod, daemonFlags, doctor, followRemedies, outcomes, withClockOff } from "../support/doctor.ts";
import { kernelState, oneSite, stoppedSites, twoSites } from "../support/lab.ts";
import test from "../support/serial.ts";

const dayMs = 86_400_000;

/** Gives a function that resolves to the changes of qdiscs and nftables since. Changes of its own show that it hears. */
async function listenToKernel(host) {
  const monitors = ["tc", "nft"].map((program) => host.start(["stdbuf", "-oL", program, "monitor"]));
  const mark = (number) =>
    until("the monitors to hear", async () => {
      await host.run("tc", "qdisc", "add", "dev", "eth0", "root", "handle", `${number}:`, "bfifo");
      await host.run("tc", "qdisc", "del", "dev", "eth0", "root");
      await host.nft(`add table ip mark${number}`, `delete table ip mark${number}`);
      return monitors.every(({ stdout }) => new RegExp(`${number}(:|$)`, "m").test(stdout));
    });
  await mark(7771);
  return async () => {
    await mark(7772);
    return monitors.flatMap(({ stdout }) => stdout.split("\n")).filter((line) => !/^(#|$)|dev eth0|mark777/.test(line));
  };
}

test("a healthy site reads healthy in the strictest pod, and the kernel sees no change", async (t) => {
  const { alpha, bravo } = await twoSites(t, ["--ceiling-kbps", "20000"]);
  const before = await kernelState(bravo.pod);
  const eventsSince = await listenToKernel(bravo.pod);

  const { findings } = await doctor(t, bravo, [], await asInPod(bravo));
  t.deepEqual(outcomes(findings), [
    "ok daemon",
    "ok host",
    "ok kernel",
    "ok sysctls",
    "ok firewall",
    "ok rules",
    "skipped hub",
    "skipped cluster",
    "skipped clock",
    "ok certificate",
    "ok wan net1",
    "ok wan net2",
    "ok peer red-bravo-alpha",
    "ok mtu net1",
    "ok mtu net2",
    "ok mtu red-bravo-alpha",
  ]);
  t.is(await kernelState(bravo.pod), before);
  t.deepEqual(await eventsSince(), []);

  t.regex(await alpha.cli("doctor").succeeds(), /^ok +peer red-alpha-bravo: bravo answers[^]*^0 errors, 0 warnings/m);
  const weak = await doctor(t, bravo, [], ["setpriv", "--bounding-set", "-net_admin"]);
  t.deepEqual(outcomes(weak.faults), ["warning host CAP_NET_ADMIN"]);
  t.like(weak.of("firewall"), [{ outcome: "skipped", message: "It needs CAP_NET_ADMIN." }]);
  const astray = await doctor(t, bravo, ["--url", "127.0.0.1:8709"]);
  t.regex(astray.faults[0].message, /One runs here, but does not answer at http:\/\/127\.0\.0\.1:8709/);
});

test("before the first start it names what the host lacks, and leaves nothing behind", async (t) => {
  const { site } = await oneSite(t);
  const before = await kernelState(site.pod);
  const bare = await doctor(t, site);
  t.deepEqual(outcomes(bare.faults), ["warning daemon"]);
  t.like(bare.of("wan"), [{ outcome: "skipped" }]);

  const weak = await doctor(t, site, daemonFlags(site), ["setpriv", "--bounding-set", "-net_raw,-setuid"]);
  t.deepEqual(outcomes(weak.faults), ["warning daemon", "error host CAP_NET_RAW", "error host CAP_SETUID"]);
  t.regex(weak.faults[1].remedy, /add NET_RAW to securityContext/);

  const inPod = await asInPod(site);
  const stuck = await doctor(t, site, [], inPod);
  t.deepEqual(outcomes(stuck.faults), ["warning daemon", "error sysctls"]);
  t.regex(stuck.of("wan", "net1")[0].message, /^Its next hop, 192\.0\.2\.1, answers/);
  t.is(await kernelState(site.pod), before);
  await followRemedies(site, stuck.faults);
  t.is((await doctor(t, site, [], inPod)).status, 0);
});

test("a kernel that lacks a feature and a full connection table are errors and warnings, each with its command", async (t) => {
  const { site } = await oneSite(t);
  // Neither can be staged in a namespace, so nft refuses two expressions and a file stands in for the count.
  const programs = join(site.folder, "programs");
  mkdirSync(programs);
  const nft = '#!/bin/sh\ncase "$*" in *masquerade* | *numgen*) exit 1 ;; esac\nexec /usr/sbin/nft "$@"\n';
  writeFileSync(join(programs, "nft"), nft, { mode: 0o755 });
  const staging = `cd /proc/sys/net/netfilter; cat nf_conntrack_max > "$0/count"
    mount --bind "$0/count" nf_conntrack_count; PATH=$0:$PATH exec "$@"`;
  const program = site.pod.start(["unshare", "--mount", "sh", "-ec", staging, programs, ...slicegate("doctor")]);
  t.is(await program.ended, 1);
  t.regex(program.stdout, /^error +kernel masquerading: .*\n +Fix: .*CONFIG_NFT_MASQ.*\n +modprobe nft_masq$/m);
  t.regex(program.stdout, /^warning +kernel numgen: .*WANs that share by weight/m);
  t.regex(program.stdout, /^warning +sysctls: The kernel tracks.*\n.*\n +sysctl -w net\.netfilter\.nf_conntrack_max=/m);
  t.regex(program.stdout, /\n1 error, 3 warnings/);
});

test("what it says of a qdisc is what the kernel does when one is added", async (t) => {
  const { site } = await oneSite(t);
  const kinds = ["htb", "bfifo", "fq_codel", "unheard_of"];
  const script = `import { hasQdisc } from "./tc/probe.ts"; import { NetlinkSocket } from "./native/netlink/socket.ts";
    console.log(JSON.stringify(${JSON.stringify(kinds)}.map((kind) => hasQdisc(new NetlinkSocket(0), kind))))`;
  const said = JSON.parse(await site.pod.run(process.execPath, "--import=tsx", "--input-type=module", "-e", script));
  const added = [];
  for (const kind of kinds)
    added.push((await site.pod.start(["tc", "qdisc", "replace", "dev", "net3", "root", kind]).ended) === 0);
  t.deepEqual(said, added);
  t.deepEqual([said[0], said.at(-1)], [true, false]);
});

test("a dead WAN is named, with the place of the fault, also with the daemon stopped", async (t) => {
  const { site, internet } = await oneSite(t, { wans: 3 });
  await site.start();
  await Promise.all([
    site.wan("net1").dropSilently(),
    site.wan("net2").loseCarrier(),
    internet.ip(`address flush dev ${site.wan("net4").providerDevice}`),
  ]);
  await site.until("all WANs are offline", ({ wans }) => wans.every(({ state }) => state === "offline"));
  const running = await doctor(t, site);
  await site.daemon.stop();
  for (const { of } of [running, await doctor(t, site, daemonFlags(site))]) {
    t.deepEqual(outcomes(of("wan")), ["error wan net1", "error wan net2", "error wan net4"]);
    const [beyond, unplugged, near] = of("wan");
    t.regex(beyond.message, /203\.0\.113\.1 did not answer.*192\.0\.2\.1, answers, so the fault lies beyond/);
    t.regex(unplugged.remedy, /cable of net2/);
    t.regex(near.message, /192\.0\.2\.17, is silent too/);
  }
});

test("an underlay that narrows under an idle tunnel is measured", async (t) => {
  const { bravo, internet } = await twoSites(t);
  await bravo.wan("net2").narrow(1200);
  // The WANs' target is the router itself, to which nothing is forwarded.
  const rule = 'iifname "bravo-net2" meta length > 1200 drop';
  await internet.nft(`table ip narrow { chain c { type filter hook input priority 0; ${rule}; }; }`);
  const { faults, of } = await doctor(t, bravo);
  t.deepEqual(outcomes(faults), ["warning mtu net2", "warning mtu red-bravo-alpha"]);
  const [wanBytes, tunnelBytes] = faults.map(({ message }) => Number(/(\d+) bytes/.exec(message)[1]));
  t.true(wanBytes > 1192 && wanBytes <= 1200, String(wanBytes));
  t.true(tunnelBytes > 1140 && tunnelBytes <= 1148, String(tunnelBytes));
  t.regex(faults[1].remedy, /slices\.red\.mtu/);
  t.like(of("mtu", "net1"), [{ outcome: "ok" }]);
});

test("a server that answers, one behind a firewall and one that is stopped are told apart", async (t) => {
  const { alpha, bravo, internet } = await twoSites(t);
  const peer = async () => (await doctor(t, bravo, daemonFlags(bravo))).of("peer")[0];
  await bravo.daemon.stop();
  t.regex((await peer()).message, /^The server answers at 192\.0\.2\.2, 192\.0\.2\.10 on udp port/);

  await internet.nft("table ip wall { chain c { type filter hook forward priority 0; meta l4proto udp drop; }; }");
  await bravo.start();
  const walled = await peer();
  t.is(walled.outcome, "error");
  t.regex(walled.message, /^No path is up.*Nothing answers at 192\.0\.2\.2/);
  t.regex(walled.remedy, /firewall and NAT before alpha/);

  await alpha.daemon.stop();
  await internet.nft("delete table ip wall");
  t.regex((await peer()).remedy, /^Start the gateway at alpha/);
});

test("a certificate that is about to expire is a warning, and one that has is an error", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  const pair = slicegate("pair", "--slice", "red", "--site", "alpha=192.0.2.2", "--site", "bravo", "--force");
  await lab
    .start([...withClockOff(-360 * dayMs), ...pair, "--days", "365", "--out", join(lab.folder, "resources")])
    .succeeds();
  const late = await doctor(t, alpha, daemonFlags(alpha), withClockOff(6 * dayMs));
  t.deepEqual(outcomes(late.of("certificate")), ["error certificate red-alpha-bravo"]);

  await startSites(alpha, bravo);
  const { faults } = await doctor(t, alpha);
  t.deepEqual(outcomes(faults), ["warning certificate red-alpha-bravo"]);
  t.regex(faults[0].message, /expires on \d{4}-\d\d-\d\d/);
});
