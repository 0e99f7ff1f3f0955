import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { until } from "../../deploy/lab/until.ts";
import { interruptLeavingNothing } from "../support/demo.ts";
import { newLab } from "../support/lab.ts";
import { request } from "../support/requests.ts";
import test from "../support/serial.ts";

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
  t.deepEqual(demo.stdout.match(/(?<=on bravo slicegate )\w+/g), ["status", "sites", "history", "top"]);
  const devices = await lab.start([on, "bravo", "slicegate", "completion-names", "device"]).succeeds();
  t.regex(devices, /^net1$/m);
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
