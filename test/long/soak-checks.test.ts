// Each check of the chaos run finds the wrong that it is there for.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, newLab } from "../support/lab.ts";
import { addSettings } from "../support/paths.ts";
import test from "../support/serial.ts";
import { Chaos } from "../soak/chaos.ts";
import { judgeFlatness, sampleOf } from "../soak/flatness.ts";
import { aftermath, disagreements, drift, lasting, leaks } from "../soak/invariants.ts";
import { buildWorld } from "../soak/world.ts";

test("a false status, a leftover, clear text and a packet across slices are each found", async (t) => {
  const world = await buildWorld(newLab(t));
  const [alpha, bravo, charlie] = world.sites;
  const finds = (check, pattern) =>
    until(`the check to find ${pattern}`, async () => (await check(world)).some((line) => pattern.test(line)));
  t.deepEqual([await lasting(() => disagreements(world)), await leaks(world)], [[], []]);

  // The probes pass and the apps' packets do not.
  await bravo.pod.nft("table ip other { chain forward { type filter hook forward priority 9; policy drop; }; }");
  await finds(disagreements, /^red at bravo is up by its status, down by the wire/);
  await finds(disagreements, /^bravo's way out is up by its status, down by the wire/);
  await bravo.pod.nft("delete table ip other");

  await charlie.wan("net2").dropSilently();
  await finds(disagreements, /^charlie's net2 is down by its status, up by the faults/);
  await finds(aftermath, /^charlie: .*net2/);
  await charlie.wan("net2").restore();

  // The daemon looks only at its tunnels' IPv4 addresses, MTU and queue length.
  await charlie.pod.ip("link set slg1 alias leftover");
  t.regex((await drift({ sites: [charlie] })).join("\n"), /differs from a fresh start: \+ tunnels .*leftover/);

  await alpha.daemon.stop();
  await alpha.pod.run("sh", "-c", "nft flush ruleset; ip rule flush protocol 83");
  await finds(leaks, /^clear text on alpha-node: .* 10\.1\.0\.10\.7000 > 10\.1\.16\.10\.7000/);
  await alpha.pod.ip(`route replace default via ${alpha.wan("net2").nextHop}`);
  await finds(leaks, /^clear text on internet: .* alpha-net2 .* > 10\.1\.16\.10\.7000/);
  await finds(leaks, /^across slices: lan-alpha reached (red|blue)-alpha/);
  await alpha.pod.nft(
    "table ip other { chain in { type filter hook prerouting priority -300; iifname app1 ip saddr set 192.168.10.77 ip daddr set 10.1.0.10; }; }",
  );
  await alpha.pod.ip("route delete 10.1.0.0/20 dev app1");
  await finds(leaks, /^across slices: blue-alpha reached red-alpha/);

  bravo.daemon.signal("SIGSTOP");
  await bravo.pod.run("sh", "-c", "nft flush ruleset; ip rule delete priority 21695 iif shop0");
  await finds(leaks, /^clear text on bravo-node: .* 192\.168\.1\.11\.7000 > /);
  bravo.daemon.signal("SIGCONT");

  const { message } = await t.throwsAsync(new Chaos(world, "2", { deadlineMs: 0 }).playRound());
  t.regex(message, /The steps of seed 2:\n.* (alpha|bravo|charlie): [^]*Seed 2 failed:\n/);
});

test("the leak check sees an attachment that has become a masqueraded LAN", async (t) => {
  const world = await buildWorld(newLab(t));
  const [alpha] = world.sites;
  for (const name of ["red", "blue"]) rmSync(join(alpha.files.resources, `${name}.yaml`));
  addSettings(alpha, { slices: {} });
  await afterPass(alpha);
  t.deepEqual(await leaks(world), []);

  await alpha.pod.ip("link delete app1");
  await afterPass(alpha);
  // The shared LAN has used the same range, and keeps it closed too.
  addSettings(alpha, { release: ["net0", "shop0"] });
  const masqueraded = new RegExp(`^clear text on internet: .* ${alpha.wan("net1").address}\\.\\d+ > 10\\.1\\.16\\.10`);
  for (const pattern of [masqueraded, /^across slices: lan-alpha reached red-alpha/])
    await until(`the check to find ${pattern}`, async () => (await leaks(world)).some((line) => pattern.test(line)));
});

test("a process that gathers memory, descriptors or children is not flat, and a steady one is", async (t) => {
  const lab = newLab(t);
  const leaksOf = {
    nothing: "undefined",
    rssMiB: "Buffer.alloc(20e6, 1)",
    descriptors: "fs.openSync('/dev/null')",
    children: "child_process.spawn('sleep', ['60'], { stdio: 'ignore' })",
  };
  for (const [name, leak] of Object.entries(leaksOf)) {
    const script = `const kept = []; process.on("SIGUSR2", () => console.log(kept.push(${leak})));
      setInterval(() => {}, 1000); console.log("ready");`;
    const program = lab.start([process.execPath, "-e", script]);
    await program.prints(/ready/);
    const samples = [];
    while (samples.length < 3) {
      program.signal("SIGUSR2");
      await program.prints(new RegExp(`^${samples.length + 1}$`, "m"));
      samples.push(sampleOf(program));
    }
    const growing = judgeFlatness(samples).flatMap(({ measure, isFlat }) => (isFlat ? [] : measure));
    t.deepEqual(growing, name === "nothing" ? [] : [name]);
  }
});
