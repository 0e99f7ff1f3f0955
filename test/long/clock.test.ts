import { untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { udpFlow } from "../support/flows.ts";
import { driftOf } from "../support/kernel-state.ts";
import { keysOf, newKeys, untilKeysChanged } from "../support/keys.ts";
import { afterPass, codes, engine, tunnelsOf, stoppedSites } from "../support/lab.ts";
import { pathsOf, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { ownWallClock } from "../support/wall-clock.ts";

const [minuteMs, hourMs, dayMs] = [60_000, 3_600_000, 86_400_000];
const severitiesOf = ({ problems }) => problems.map(({ code, severity }) => `${code} ${severity}`);

test("steps of the wall clock cost no packet and no key, and tunnels that a far one ends come back", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  const sites = [alpha, bravo];
  const [keys, ...clocks] = await Promise.all([newKeys(lab), ...sites.map(ownWallClock)]);
  await Promise.all(sites.map((site, place) => site.start(["--log-level", "debug"], clocks[place].wrapper)));
  await untilSettled(sites);
  keys.giveTo(alpha);
  await alpha.until("it holds both sets", ({ gateways }) => gateways[0].oldKeysUntil);

  const step = async (site, days) => {
    clocks[sites.indexOf(site)].set(Math.round((days * dayMs) / 1000));
    await afterPass(site);
    const status = await site.status();
    t.true(Math.abs(Date.parse(status.time) - Date.now() - days * dayMs) < hourMs, "the daemon has that time");
    return status;
  };
  const handshakes = () => sites.map(({ daemon }) => daemon.output.split("Control Channel: TLS").length);
  const processes = () => sites.flatMap(({ daemon }) => tunnelsOf(daemon));
  const stepForward = async (site, peerDays, problems = []) => {
    // OpenVPN bridges a renewal with the former key only if that is a minute old. A short step makes it so at the peer.
    await step(
      sites.find((other) => other !== site),
      peerDays + (3 * minuteMs) / dayMs,
    );
    const [before, former] = [processes(), handshakes()];
    t.deepEqual(severitiesOf(await step(site, 100)), problems);
    // OpenVPN finds that its hour is up, which shows that it has that time too. The built-in engine's hour is steady.
    if (engine === "openvpn")
      await until("both paths to renew their sessions", () =>
        handshakes().every((count, end) => count >= former[end] + 2),
      );
    t.deepEqual(processes(), before);
  };

  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  await stepForward(alpha, 0, ["old-keys-in-use warning"]);
  const status = await alpha.status();
  t.is(keysOf(status), "up old,up old");
  t.is(Math.round((Date.parse(status.gateways[0].oldKeysUntil) - Date.parse(status.time)) / hourMs), 24);
  keys.giveTo(bravo);
  await untilKeysChanged(alpha, bravo);
  await stepForward(bravo, 100);
  for (const site of sites) t.deepEqual(codes(await step(site, -4000)), ["certificate-unfit"]);
  await flow.flows();
  t.like(await flow.stop(), { lost: 0 });

  // To OpenVPN this is the certificates' true end. The waits between attempts must not follow the clock back.
  for (const site of sites) t.true(codes(await step(site, 5000)).includes("certificate-unfit"));
  // Nothing else brings the built-in engine to its next handshake.
  if (engine === "builtin") {
    for (const pid of tunnelsOf(bravo.daemon)) process.kill(pid, "SIGKILL");
    await bravo.until("a certificate is refused", (status) =>
      pathsOf(status).some(({ refused }) => refused?.certificate > 0),
    );
  }
  await bravo.until("its gateway is down", ({ gateways }) => gateways[0].state === "down");
  for (const site of sites) await step(site, 0);
  await untilPings(bravo.app.host, alpha.app.address);
  t.deepEqual(codes(await bravo.untilGatewaysUp()), []);
  t.deepEqual(await driftOf(bravo, { anyPath: true }), []);
});
