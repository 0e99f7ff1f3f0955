import { readdirSync, readFileSync } from "node:fs";
import { slicegate } from "../../deploy/lab/cli.ts";
import { interruptLeavingNothing, isRunning } from "../support/demo.ts";
import { childrenOf, newLab } from "../support/lab.ts";
import test from "../support/serial.ts";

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
