import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { hasProblem, oneSite, stoppedSites } from "../support/lab.ts";
import test from "../support/serial.ts";

function mounting(script) {
  return ["unshare", "--mount", "sh", "-ec", `${script}; exec "$@"`, "sh"];
}

const readOnlySysctls = mounting("mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys");

function launch(site, wrapper = [], flags = []) {
  return site.pod.start([
    ...wrapper,
    ...slicegate("run", ...site.inputFlags, "--state-dir", site.files.state, ...flags),
  ]);
}

test("what is missing is named with its remedy", async (t) => {
  const { lab, site } = await oneSite(t);
  const pathWithOnly = async (program) => {
    const folder = join(lab.folder, `only-${program}`);
    mkdirSync(folder);
    symlinkSync((await site.pod.run("which", program)).trim(), join(folder, program));
    return ["env", `PATH=${folder}`];
  };
  writeFileSync(join(lab.folder, "bad.yaml"), "wans:\n  net1: { nexthop: 192.0.2.300 }\n");
  const cases = [
    [["setpriv", "--bounding-set", "-net_admin"], [], /^slicegate: CAP_NET_ADMIN is missing.*add NET_ADMIN/],
    [["setpriv", "--bounding-set", "-net_raw"], [], /^slicegate: CAP_NET_RAW is missing.*add NET_RAW/],
    [mounting("mount -t tmpfs none /dev/net"), [], /^slicegate: \/dev\/net\/tun cannot be opened.*modprobe tun/],
    [await pathWithOnly("nft"), [], /^slicegate: openvpn cannot be run.*apt-get install openvpn/],
    [await pathWithOnly("openvpn"), [], /^slicegate: nft cannot be run.*apt-get install nftables/],
    [
      [],
      ["--config", join(lab.folder, "bad.yaml")],
      /^slicegate: .*bad\.yaml:2: wans\.net1\.nextHop: expected an IP address/,
    ],
    [[], ["--resources", join(lab.folder, "absent")], /^slicegate: .*absent: no such file/],
    [
      [],
      ["--health-listen", "192.168.99.1:8701"],
      /^slicegate: Cannot listen on 192\.168\.99\.1:8701.*--health-listen/,
    ],
  ];
  for (const [wrapper, flags, message] of cases) {
    const daemon = launch(site, wrapper, flags);
    t.is(await daemon.ended, 1);
    t.regex(daemon.output, message);
    t.is(daemon.output.trim().split("\n").length, 1);
  }
  t.is(await site.pod.run("nft", "list", "ruleset"), "");
});

test("a read-only /proc/sys is fine once forwarding is on, and a problem until then", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  await bravo.pod.sysctl({ "net/ipv4/conf/all/rp_filter": 1 });
  await alpha.start();
  bravo.daemon = launch(bravo, readOnlySysctls);
  const { ready, problems } = await bravo.until("it cannot forward", hasProblem("kernel-refused"));
  t.false(ready);
  t.regex(problems[0].message, /net\.ipv4\.ip_forward=1: read-only file system.*init container/);
  await t.throwsAsync(bravo.get("/readyz"), { message: /503/ });

  await bravo.pod.sysctl({ "net/ipv4/ip_forward": 1 });
  await bravo.until("all is well", (status) => status.ready && status.problems.length === 0);
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.true(await pings(bravo.lan.host, beacon.ipv4));
  t.true(await pings(bravo.app.host, beacon.ipv4));
});

test("a second daemon in one namespace is refused", async (t) => {
  const { site } = await oneSite(t);
  await site.start();
  const second = launch(site, [], ["--listen", "127.0.0.1:9000", "--health-listen", ":9001"]);
  t.is(await second.ended, 1);
  t.regex(second.stderr, /Another slicegate runs/);
});

test("off loopback the diagnostics need their token, and a WAN never reaches them", async (t) => {
  const { lab, internet, site } = await oneSite(t);
  t.is(await launch(site, [], ["--listen", ":8700"]).ended, 2);
  const tokenFile = join(lab.folder, "token");
  writeFileSync(tokenFile, "a-test-token\r\n");
  site.configure({ allowInput: [{ port: 8700 }] });
  const daemon = launch(site, [], ["--listen", ":8700", "--token-file", tokenFile, "--log-level", "debug"]);
  await daemon.prints(/is online/);

  const ask = async (host, address, ...flags) => {
    const client = host.start(slicegate("status", "--json", "--url", `http://${address}:8700`, ...flags));
    await client.ended;
    return client.output;
  };
  t.regex(await ask(site.node.host, site.addresses.cluster), /wants its token/);
  t.is(JSON.parse(await ask(site.node.host, site.addresses.cluster, "--token-file", tokenFile)).cluster, "alpha");
  t.not(
    await internet.start(["curl", "--noproxy", "*", "-m", "1", `http://${site.wan("net1").address}:8700/healthz`])
      .ended,
    0,
  );
  t.false(daemon.output.includes(readFileSync(tokenFile, "utf8").trim()));
});

test("on loopback a request under another host name is refused", async (t) => {
  const { site } = await oneSite(t);
  await site.start();
  const statusCode = (host) =>
    site.pod.run(
      "curl",
      "--noproxy",
      "*",
      "-so",
      "/dev/null",
      "-w",
      "%{http_code}",
      "-H",
      `Host: ${host}`,
      "http://127.0.0.1:8700/v1/status",
    );
  t.deepEqual(await Promise.all(["localhost:9999", "[::1]:8700", "rebound.example:8700"].map(statusCode)), [
    "200",
    "200",
    "403",
  ]);
});
