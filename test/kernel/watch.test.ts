import { slicegate } from "../../deploy/lab/cli.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import { shellWord } from "../../native/process/quoting.ts";
import { childrenOf, oneSite } from "../support/lab.ts";
import test from "../support/serial.ts";

const escape = "\x1b";

function onTerminal(site, args, env = {}) {
  const command = `exec ${slicegate(...args)
    .map(shellWord)
    .join(" ")}`;
  return site.pod.start(["script", "-qefc", command, "/dev/null"], { env: { TERM: "xterm", NO_COLOR: "", ...env } });
}

test("status has colour only on a terminal, and a name's control characters never reach one", async (t) => {
  const { site } = await oneSite(t);
  site.annotate([{ name: `${escape}[2Jred\u009b`, interface: "net0", ipAddress: site.addresses.slice }]);
  site.configure({ wans: Object.fromEntries(site.uplinks.map(({ device, nextHop }) => [device, { nextHop }])) });
  await site.start();
  const [coloured, declined, piped, json] = await Promise.all(
    [
      onTerminal(site, ["status"]),
      onTerminal(site, ["status"], { NO_COLOR: "1" }),
      site.cli("status"),
      onTerminal(site, ["status", "--json"]),
    ].map((program) => program.succeeds()),
  );
  t.true(coloured.includes(`${escape}[32monline, active`));
  t.false(coloured.includes(`${escape}[2J`));
  t.regex(piped, /^Cluster alpha: ready, 2 of 2 WANs online[^]*\[2Jred/);
  for (const text of [declined, piped, json]) t.notRegex(text, /[^\P{Cc}\r\n]/u);
  t.is(JSON.parse(json).interfaces[0].network, `${escape}[2Jred\u009b`);
  t.is(await onTerminal(site, ["gather", "--out", "-"]).ended, 2);
});

test("a watch prints each change once, redraws a terminal, and outlives the daemon", async (t) => {
  const { site } = await oneSite(t);
  await site.start();
  const [lines, text] = [site.cli("status", "--watch", "--json"), site.cli("status", "--watch")];
  const screen = onTerminal(site, ["status", "--watch"]);
  const readings = () =>
    lines.stdout
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const untilLast = (what, holds) => until(what, () => holds(readings().at(-1)));

  // Round trips and counters have changed between the frames, and they are no news.
  await until("three frames", () => screen.stdout.split(`${escape}[H`).length > 3);
  await untilLast("a first line", activeWan);
  t.is(readings().length, 1);

  await site.wan("net1").loseCarrier();
  await untilLast("the failover", (status) => activeWan(status) === "net2");
  await site.daemon.stop();
  await untilLast("the daemon's end", ({ error }) => /No daemon answers/.test(error));
  await Promise.all([screen.prints(/waiting/), text.prints(/waiting/)]);
  await site.start();
  await untilLast("its return", ({ ready }) => ready);
  await text.prints(/^--- \d{4}[^]*^waiting No daemon[^]*^Cluster alpha: ready, 1 of 2 WANs online/m);
  t.false(text.stdout.includes(escape));
  t.is(await lines.stop("SIGINT"), 0);

  process.kill(childrenOf(screen)[0], "SIGINT");
  await screen.ended;
  t.true(screen.stdout.endsWith(`${escape}[?25h${escape}[?1049l`));
});
