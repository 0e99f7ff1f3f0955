import { cpSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { pairArguments, startSites } from "../../deploy/lab/topology.ts";
import { PingStream } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { asInPod, doctor } from "../support/doctor.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { oneSite, stoppedSites } from "../support/lab.ts";
import { addSettings, keepOnePort, secretsFile, untilCarriedBy } from "../support/paths.ts";
import test from "../support/serial.ts";
import { stateVolume } from "../support/state-volume.ts";
import { run, runJson } from "../support/tools.ts";

test("a gateway's only tunnel leaves a drained WAN with no loss, stays off it after a restart, and returns if need be", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  keepOnePort(alpha, bravo);
  addSettings(alpha, { slices: { red: { allowSpeedtest: true } } });
  addSettings(bravo, {
    policies: { wired: { failback: true, members: [{ wan: "net1" }, { wan: "net2", metric: 2 }] } },
    rules: [{ name: "all", policy: "wired" }],
  });
  await startSites(alpha, bravo);
  const call = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 5 });
  const download = await tcpFlow(bravo.lan.host, { host: internet, address: beacon.ipv4 });
  const waited = await run(bravo, "drain", "net1", "--timeout", "6", "--json");
  t.is(waited.status, 1);
  t.like(JSON.parse(waited.stdout), { empty: false, connections: 1, gateways: [], policies: [] });
  t.like(await call.stop(), { lost: 0 });
  t.like(await download.stop(), { whole: true });

  const { unusedWans } = await runJson(bravo, "speedtest", "--peer", "alpha", "--seconds", "2", "--megabytes", "1");
  t.deepEqual(unusedWans, [{ wan: "net1", state: "drained" }]);

  await bravo.daemon.stop("SIGKILL");
  await bravo.start();
  t.is(activeWan(await untilCarriedBy(bravo, "net2")), "net2");
  await bravo.wan("net2").loseCarrier();
  t.is(activeWan(await untilCarriedBy(bravo, "net1")), "net1");
  await new PingStream(bravo.lan.host, beacon.ipv4).flows();

  t.like(await runJson(alpha, "drain", "net1"), { empty: true });
  await untilCarriedBy(alpha, "net2");
});

test("a command says what to do if the control socket is out of reach, and top counts IPv6 and leaves no table", async (t) => {
  const { lab, site } = await oneSite(t, { ipv6: true });
  const { nextHop, ipv6 } = site.wan("net1");
  site.configure({
    wans: { net1: { nextHop: [nextHop, ipv6.nextHop], track: { targets: [beacon.ipv4, beacon.ipv6] } } },
  });
  const volume = await stateVolume(site);
  await volume.makeReadOnly();
  await site.start([], volume.wrapper);
  const undrain = async (wrapper, ...flags) => {
    const program = site.pod.start([...wrapper, ...slicegate("undrain", "net1", ...flags)]);
    await program.ended;
    return program.output;
  };
  t.regex(await undrain(volume.wrapper), /control\.sock cannot be made: read-only file system/);
  await volume.makeWritable();
  await site.until("it has its socket", ({ problems }) => !problems.some(({ code }) => code === "state-unusable"));
  t.is(await undrain(volume.wrapper), "net1 was not drained.\n");
  t.true((await undrain(volume.wrapper, "--state-dir", lab.folder)).includes(`--state-dir ${site.files.state}`));
  t.regex(await undrain([]), /in its own container/);
  // This user may read every folder, so only the socket's own mode keeps it out.
  const asNobody = ["setpriv", "--reuid=65534", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"];
  t.regex(await undrain([...volume.wrapper, ...asNobody]), /permission denied.*Run this command as root/);

  await new PingStream(site.lan.host, beacon.ipv6).flows();
  const [{ flows }] = (await runJson(site, "top", "--wan", "net1")).links;
  t.like(
    flows.find(({ host }) => host === "fd00:1::10"),
    { remote: beacon.ipv6, protocol: "icmpv6", port: undefined },
  );

  // A daemon that is killed during a sample leaves its table, and the next one removes it.
  const hasTable = async () => (await site.pod.run("nft", "list", "tables")).includes("slicegate-flows");
  await until("a sample to begin", () => {
    site.get("/v1/flows").catch(() => undefined);
    return hasTable();
  });
  await site.daemon.stop("SIGKILL");
  t.true(await hasTable());
  t.regex(await site.pod.run("nft", "--json", "list", "ruleset"), /received_portless/);
  await site.start([], volume.wrapper);
  t.false(await hasTable());

  const pod = await asInPod(site);
  const capture = site.pod.start([...pod, "/usr/bin/tcpdump", "-Uni", "any", "-c", "2", "-w", "-"]);
  t.is(await capture.ended, 0, capture.stderr);
});

test("doctor finds keys from two different runs of pair", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  const other = join(lab.folder, "other");
  await lab.start(slicegate("pair", ...pairArguments([alpha, bravo]), "--out", other)).succeeds();
  cpSync(join(other, "bravo", "red.secrets.yaml"), secretsFile(bravo));
  await alpha.start();
  await bravo.start();
  await alpha.until("it has heard the client", (status) => JSON.stringify(status).includes("HMAC"));
  const [[atServer], [atClient]] = await Promise.all(
    [alpha, bravo].map(async (site) => (await doctor(t, site)).of("peer")),
  );
  t.regex(atServer.message, /different runs of pair/);
  const [one, another] = [atServer, atClient].map(({ message }) => /id is ([\da-f]{8})/.exec(message)[1]);
  t.not(one, another);
});
