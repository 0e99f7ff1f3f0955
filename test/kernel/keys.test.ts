// One test on the wire for each behaviour of a change of keys. test/simulator has the long waits and the outages.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { startSites } from "../../deploy/lab/topology.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { keysOf, newKeys, untilKeysChanged } from "../support/keys.ts";
import { afterPass, engine, codes, editResources, hasProblem, tunnelsOf, stoppedSites } from "../support/lab.ts";
import { addSettings, keepOnePort, secretsFile } from "../support/paths.ts";
import test, { testOnce } from "../support/serial.ts";
import { decodeFiles, dialStockServer, encodeFiles, secretFiles, startStockServer } from "../support/stock-openvpn.ts";

const holdsOldKeys = ({ gateways }) => gateways[0].oldKeysUntil;

/** Two sites with their tunnels up. A path with new keys is trusted sooner than by default, which only shortens the test. */
async function twoSites(t, prepare) {
  const sites = await stoppedSites(t);
  for (const site of [sites.alpha, sites.bravo]) addSettings(site, { paths: { returnAfterMs: 300 } });
  prepare?.(sites);
  await startSites(sites.alpha, sites.bravo);
  return sites;
}

test("two sides change keys one after the other under traffic, with a Secret missing meanwhile, and lose nothing", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t);
  const oldKey = secretFiles(alpha).pkiPrivateKeyFile.split("\n")[5];
  const isStored = () => readFileSync(join(alpha.files.state, "keys.json"), "utf8").includes(oldKey);
  const keys = await newKeys(lab);
  const processes = () => [alpha, bravo].flatMap(({ daemon }) => tunnelsOf(daemon));
  const before = processes();
  const flows = [await tcpFlow(bravo.app.host, alpha.app), await udpFlow(alpha.app.host, bravo.app, { intervalMs: 5 })];

  for (const site of [alpha, bravo]) rmSync(secretsFile(site));
  t.like((await bravo.until("its Secret has gone", hasProblem("secret-missing"))).problems, [{ severity: "warning" }]);
  keys.giveTo(alpha);
  await alpha.until("it holds both sets", holdsOldKeys);
  await flows[0].flows();
  await afterPass(alpha);
  t.is(keysOf(await alpha.status()), "up old,up old", "both paths stay up while the peer lacks the new keys");
  t.deepEqual(processes(), before);
  await until("the old keys to be on the disk", isStored);

  const seen = (await alpha.get("/v1/events")).events.length;
  keys.giveTo(bravo);
  await untilKeysChanged(alpha, bravo);
  const [tcp, udp] = await Promise.all(flows.map((flow) => flow.stop()));
  t.like({ tcp, udp }, { tcp: { whole: true }, udp: { lost: 0 } });
  const falls = (await alpha.get("/v1/events")).events
    .slice(seen)
    .flatMap(({ message }) => /^path (\d) .* is down/.exec(message)?.[1] ?? []);
  t.deepEqual([...new Set(falls)], ["1", "0"], "the last path changes first");
  const hasKeptProcess = processes().some((pid) => before.includes(pid));
  t.is(hasKeptProcess, engine === "builtin", "only the built-in engine changes paths within its process");
  await until("the old keys to leave the disk", () => !isStored());
  for (const site of [alpha, bravo]) t.like(await site.status(), { problems: [], gateways: [{ failovers: 0 }] });
});

test("both sets outlive a restart, and a peer that has only the new keys is found", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t);
  const keys = await newKeys(lab);
  keys.giveTo(bravo);
  const { gateways } = await bravo.until("it holds both sets", holdsOldKeys);
  await bravo.daemon.stop();
  await bravo.start();
  t.like((await bravo.untilGatewaysUp()).gateways[0], {
    oldKeysUntil: gateways[0].oldKeysUntil,
    paths: [{ keys: "old" }, { keys: "old" }],
  });

  await alpha.daemon.stop();
  rmSync(join(alpha.files.state, "keys.json"));
  keys.giveTo(alpha);
  await alpha.start();
  await untilKeysChanged(alpha, bravo);
  t.true(await untilPings(bravo.app.host, alpha.app.address));
});

testOnce("old keys go when their time is up, with a warning ahead", async (t) => {
  const { lab, alpha } = await twoSites(t, (sites) => addSettings(sites.alpha, { keys: { keepOldHours: 6 / 3600 } }));
  const keys = await newKeys(lab);
  keys.giveTo(alpha);
  t.deepEqual(codes(await alpha.until("it holds both sets", holdsOldKeys)), []);
  const warned = await alpha.until("it warns", hasProblem("old-keys-expiring"));
  t.is(keysOf(warned), "up old,up old");
  t.regex(warned.problems[0].message, /the old ones go at 2\d+-.*Give bravo its new Secret/);
  await alpha.until(
    "they have gone",
    (status) => !holdsOldKeys(status) && keysOf(status) === "down newest,down newest",
  );
});

test("new keys that do not work never take the last working path", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t);
  const keys = await newKeys(lab);
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 5 });
  keys.giveTo(alpha);
  // The same CA and tls-auth key as the server's, used the wrong way round.
  const { ovpnConfigFile } = decodeFiles(keys.secretOf(bravo));
  const data = encodeFiles({ ovpnConfigFile: ovpnConfigFile.replace("key-direction 1", "key-direction 0") });
  editResources(bravo, "Secret", (secret) => (secret.data = data));
  await bravo.until("the last path tries them", (status) => keysOf(status) === "up old,down newest");
  await bravo.until("it is back on the old", (status) => keysOf(status) === "up old,up old");
  await afterPass(bravo);
  t.is(keysOf(await bravo.status()), "up old,up old");
  t.like(await flow.stop(), { lost: 0 });
});

test("a gateway with one port changes keys once both ends have them, and TCP outlives it", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t, (sites) => keepOnePort(sites.alpha, sites.bravo));
  const keys = await newKeys(lab);
  const flow = await tcpFlow(bravo.app.host, alpha.app);
  keys.giveTo(bravo);
  await bravo.until("it holds both sets", holdsOldKeys);
  await flow.flows();
  t.is(keysOf(await bravo.status()), "up old");
  keys.giveTo(alpha);
  await untilKeysChanged(alpha, bravo);
  await flow.flows();
  t.like(await flow.stop(), { whole: true });
});

test("a stock server that is restarted with new keys is followed", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  editResources(bravo, "WorkerSliceGateway", dialStockServer(alpha));
  const server = await startStockServer(alpha, secretFiles(alpha));
  await bravo.start();
  await bravo.untilGatewaysUp();
  const keys = await newKeys(lab);
  keys.giveTo(bravo);
  t.is(keysOf(await bravo.until("it holds both sets", holdsOldKeys)), "up old");
  await server.stop("SIGKILL");
  await startStockServer(alpha, decodeFiles(keys.secretOf(alpha)));
  await untilKeysChanged(bravo);
});
