import { execFileSync } from "node:child_process";
import { closeSync, constants, openSync, readSync } from "node:fs";
import { join } from "node:path";
import test from "ava";
import { until } from "../../deploy/lab/until.ts";
import { LogQueue } from "../../gateway/cli/log.ts";
import { folderWith } from "../support/offline.ts";

test("a log that nobody reads keeps its first lines whole, and counts the rest", async (t) => {
  const fifo = join(folderWith(t), "log");
  execFileSync("mkfifo", [fifo]);
  const pipe = openSync(fifo, constants.O_RDWR | constants.O_NONBLOCK);
  t.teardown(() => closeSync(pipe));
  const lines = Array.from({ length: 5000 }, (_, number) => `${String(number).padStart(999)}\n`);
  let dropped;
  const queue = new LogQueue(pipe, (count) => (dropped = count));
  for (const line of lines) queue.write(line);

  let text = "";
  await until("the queue to be written", () => {
    const bytes = Buffer.alloc(2 ** 20);
    text += bytes.toString("utf8", 0, readSync(pipe, bytes));
    return text.length === (lines.length - dropped) * 1000;
  });
  t.true(text.length < 2 ** 20 + 1000);
  t.is(text, lines.slice(0, -dropped).join(""));
});
