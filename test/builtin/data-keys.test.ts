import { mock } from "node:test";
import test from "ava";
import { DataKeys } from "../../gateway/engines/builtin/data-keys.ts";
import { commands } from "../../native/channel/messages.ts";

test("a key is forgotten 90 s after it was replaced, though another change comes meanwhile", (t) => {
  mock.timers.enable({ apis: ["setTimeout"] });
  t.teardown(() => mock.timers.reset());
  const given = [];
  const keys = new DataKeys((command) => given.push(command));
  const forgottenAfter = (seconds) => {
    mock.timers.tick(seconds * 1000);
    return [0, 1, 2].filter((id) => given.some((command) => command.equals(commands.deleteKey(id))));
  };
  const changeTo = (id) => {
    const material = Buffer.alloc(256, 1);
    keys.install({ id, cipher: "AES-256-GCM", peerId: 0, material });
    t.true(
      material.every((byte) => byte === 0),
      "the daemon's copy is wiped",
    );
    keys.useNewest();
  };
  changeTo(0);
  changeTo(1);
  t.deepEqual(forgottenAfter(80), []);
  changeTo(2);
  t.deepEqual([9, 1, 79, 1, 1000].map(forgottenAfter), [[], [0], [0], [0, 1], [0, 1]]);
});
