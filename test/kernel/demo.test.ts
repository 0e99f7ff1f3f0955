import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { until } from "../../deploy/lab/until.ts";
import { childrenOf, newLab } from "../support/lab.ts";
import { request } from "../support/requests.ts";
import test from "../support/serial.ts";

function descendantsOf(pid) {
  try {
    return childrenOf({ pid }).flatMap((child) => [child, ...descendantsOf(child)]);
  } catch {
    return [];
  }
}

function isRunning(pid) {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, "utf8"));
  } catch {
    return false;
  }
}

async function interruptLeavingNothing(t, lab, demo, expectedStatus) {
  const processes = descendantsOf(demo.pid);
  t.true(processes.length >= 15, "nine namespaces, two daemons and four tunnels");
  t.is(readdirSync(lab.folder).length, 1);
  t.is(await demo.stop("SIGINT"), expectedStatus);
  await until("its processes to end", () => !processes.some(isRunning), 5000);
  t.deepEqual(readdirSync(lab.folder), []);
}

test("the demo passes, can be explored with --keep, and leaves nothing behind", async (t) => {
  const lab = newLab(t);
  // It listens on its caller's loopback.
  const caller = await lab.host("caller");
  const demo = caller.start(slicegate("demo", "--keep"));
  await until("the demo to end its steps", () => /Hosts: |failed/.test(demo.output), 120_000);
  t.regex(
    demo.output,
    /failover: [1-9]\d+ of \d+ packets lost.*\n.*duplicate: 0 of \d+ packets lost[^]*All 7 steps passed/,
  );
  const [, on] = /(\S+\/on) bravo slicegate status/.exec(demo.stdout);
  t.regex(await lab.start([on, "bravo", "slicegate", "status"]).succeeds(), /Cluster bravo: ready/);
  const gather = lab.start([on, "bravo", "slicegate", "gather", "--json"], { cwd: dirname(on) });
  t.deepEqual(JSON.parse(await gather.succeeds()).leftOut, []);

  const [bravo, alpha] = ["bravo", "alpha"].map((name) => new RegExp(`${name}: (http\\S+)`).exec(demo.stdout)[1]);
  const statusAt = async (url) => JSON.parse((await request(caller, `${url}v1/status`)).body);
  t.regex((await request(caller, bravo)).body, /<title>slicegate/);
  t.is((await statusAt(alpha)).cluster, "alpha");
  t.is((await request(caller, `${bravo}v1/status`, "Host: rebound.example")).status, 403);
  t.deepEqual((await caller.run("ss", "-Hltn")).match(/[\d.]+(?=:\d)/g), ["127.0.0.1", "127.0.0.1"]);
  const sentBytes = async () => (await statusAt(bravo)).queues.find(({ slice }) => slice === "red").sentBytes;
  const before = await sentBytes();
  await until("traffic for the plots", async () => (await sentBytes()) > before + 500_000);

  await interruptLeavingNothing(t, lab, demo, 0);
  t.false(existsSync(on));
});

test("Ctrl-C in the middle of the demo leaves nothing behind", async (t) => {
  const lab = newLab(t);
  const demo = lab.start(slicegate("demo"));
  await demo.prints(/3\. A call by name/);
  await interruptLeavingNothing(t, lab, demo, 130);
});

test("the demo fails when a step fails", async (t) => {
  const lab = newLab(t);
  const demo = lab.start(slicegate("demo"));
  await demo.prints(/3\. A call by name/);
  const daemons = childrenOf(demo).filter(
    (pid) => isRunning(pid) && readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("--state-dir"),
  );
  for (const pid of daemons) process.kill(pid, "SIGKILL");
  t.is(await demo.ended, 1);
  t.regex(demo.stderr, /The demo failed/);
  t.deepEqual(readdirSync(lab.folder), []);
});

test("without root, both commands say so in one line and give the command to use", async (t) => {
  const lab = newLab(t);
  const script = readFileSync("deploy/setup/prepare.sh", "utf8");
  for (const name of ["demo", "test"]) {
    // On standard input, as that user may not be able to read this checkout.
    const refused = lab.start(["setpriv", "--reuid", "65534", "bash", "-s", name], { input: script, cwd: "/" });
    t.is(await refused.ended, 1);
    t.is(
      refused.output,
      `npm run ${name} needs root to make network namespaces. Run: sudo env "PATH=$PATH" npm run ${name}\n`,
    );
  }
});
