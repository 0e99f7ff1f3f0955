// The copying of connections when the table is large, the link is slow, or the kernel withholds its events.
import { readFileSync } from "node:fs";
import test from "ava";
import { until } from "../../deploy/lab/until.ts";
import { newLab } from "../support/lab.ts";
import { buildSyncLab, exchange, openAll } from "../support/sync-lab.ts";

/** The hosts' neighbour and multicast traffic has a few entries too. */
function untilHolds(gateway, count) {
  return until(
    `${count} copies`,
    async () => {
      const [copied, held] = [await gateway.copied(), await gateway.count()];
      if (copied === count && held >= count && held < count + 20) return true;
      throw new Error(`${copied} are copied, and the kernel has ${held}`);
    },
    120_000,
  );
}

test.serial("100,000 connections are copied, through lost events and a stalled link", async (t) => {
  const { one, two } = await buildSyncLab(newLab(t));
  await one.stage("add", 0, 100_000);
  await one.sendTo(two);
  await untilHolds(two, 100_000);

  // The events of one turn overflow the socket.
  await one.stage("delete", 0, 60_000);
  t.regex(await one.host.run("cat", "/proc/net/netlink"), /^\S+ +12 +\d+ +00000007 +\d+ +\d+ +\d+ +\d+ +[1-9]/m);
  await untilHolds(two, 40_000);

  await two.run(({ end }) => void end.incoming.pause());
  await one.stage("add", 100_000, 50_000);
  const backlog = () => one.run(({ end }) => end.link.writableLength);
  await until("the link to fill", async () => (await backlog()) > 100_000);
  await one.stage("delete", 100_000, 30_000);
  t.true((await backlog()) < 200_000);
  await two.run(({ end }) => void end.incoming.resume());
  await untilHolds(two, 60_000);
  t.is((await one.problems()) + (await two.problems()), "");
});

test.serial("without conntrack events, connections are found by listing, and a problem says so", async (t) => {
  const { client, one, two, pointAt } = await buildSyncLab(newLab(t), (host) =>
    host.sysctl({ "net/netfilter/nf_conntrack_events": 0 }),
  );
  await one.sendTo(two);
  await openAll(client, { kept: { host: "192.0.2.10" }, ended: { host: "192.0.2.10" } });
  await until("the copies", async () => (await two.copied()) === 2, 5000);
  await client(({ flows }) => void flows.ended.socket.end());
  await until("the end", async () => (await two.copied()) === 1, 5000);
  t.regex(await one.problems(), /nf_conntrack_events is 0/);

  await one.drop();
  await two.run(({ end }) => end.sync.takeOver());
  await two.hold();
  await pointAt(two);
  t.deepEqual(await exchange(client, ["kept"]), { kept: "echoed" });
});

test.serial("a standby whose table is full says so, and takes the rest when it has room", async (t) => {
  const { one, two } = await buildSyncLab(newLab(t));
  const max = Number(readFileSync("/proc/sys/net/netfilter/nf_conntrack_max", "utf8"));
  await two.stage("add", 10_000, max - 500, "172.17.0.2");
  await one.stage("add", 0, 2000);
  await one.sendTo(two);
  t.regex(await two.problems(), /has no room/);
  t.true((await two.copied()) < 2000);

  await two.stage("delete", 10_000, 5000, "172.17.0.2");
  await until("the other copies", async () => (await two.copied()) === 2000, 120_000);
  t.is((await two.table("--mark", "0x200", "-s", "10.1.0.10")).length, 2000);
});

test.serial("a gateway that has no address of its own on the LAN resets its tied connections at once", async (t) => {
  const { client, server, one, two, pointAt } = await buildSyncLab(newLab(t), (host) =>
    host.ip("address flush dev lan"),
  );
  await one.sendTo(two);
  await openAll(client, { tied: { host: "198.51.100.100" } });
  await until("the copy", two.copied);
  await two.run(({ end }) => end.sync.takeOver({ forMs: 600_000, macs: new Map([["lan", "020000000001"]]) }));
  await two.hold();
  await pointAt(two);
  await one.drop();
  await one.run(({ end }) => end.sync.release(600_000));
  t.is(await until("the client's reset", () => client(({ flows }) => flows.tied.error)), "ECONNRESET");
  t.is(await until("the server's reset", () => server(({ served }) => served[0].error)), "ECONNRESET");
});
