import { join, resolve } from "node:path";
import { newLab } from "../support/lab.ts";
import test from "../support/serial.ts";

test("the data channel can open nothing, run nothing and signal nobody, and survives trying", async (t) => {
  const lab = newLab(t);
  const library = join(lab.folder, "system-calls.so");
  const host = await lab.host("gateway");
  await host.run("gcc", "-shared", "-fPIC", "test/builtin/programs/system-calls.c", "-o", library);
  // As in a pod with the profile net-admin, it starts with few capabilities and can gain none.
  const asInPod = ["setpriv", "--no-new-privs", "--bounding-set", "-all,+net_admin,+setuid,+setgid"];
  const callsOf = async (...command: string[]): Promise<Record<string, string[]>> => {
    const program = host.start([...asInPod, "env", `LD_PRELOAD=${library}`, ...command]);
    await program.succeeds();
    const byOutcome: Record<string, string[]> = {};
    for (const [, call, outcome] of program.stderr.matchAll(/^(\S+) (\S+)$/gm)) (byOutcome[outcome] ??= []).push(call);
    return byOutcome;
  };

  t.deepEqual(await callsOf(resolve("native/build/slicegate-channel"), "serve"), {
    done: ["size-buffer", "map-data", "signal-self"],
    refused: [
      "open",
      "socket",
      "other-option",
      "ioctl",
      "prctl",
      "fork",
      "execve",
      "map-code",
      "make-code",
      "signal-other",
    ],
  });
  t.deepEqual(
    await callsOf("true"),
    {
      done: [
        "open",
        "socket",
        "size-buffer",
        "other-option",
        "ioctl",
        "prctl",
        "fork",
        "map-code",
        "map-data",
        "make-code",
        "signal-self",
      ],
      failed: ["execve", "signal-other"],
    },
    "another program is refused nothing",
  );
});
