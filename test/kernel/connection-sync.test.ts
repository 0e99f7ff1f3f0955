// The copying of connections alone, between two gateways that have no daemon.
import test from "ava";
import { Lab } from "../../deploy/lab/lab.ts";
import { until } from "../../deploy/lab/until.ts";
import { buildSyncLab, exchange, openAll, startTransfer, transfers } from "../support/sync-lab.ts";

const lab = new Lab();
const { client, server, clientHost, one, two, macOf, pointAt } = await buildSyncLab(lab);
test.after.always(() => lab.close());

const outbound = {
  masqueraded: { host: "192.0.2.10" },
  hairpin: { host: "192.0.2.1", port: 8080 },
  originalZone: { host: "192.0.2.10", localPort: 20001 },
  replyZone: { host: "192.0.2.10", localPort: 20002 },
  bothZones: { host: "192.0.2.10", localPort: 20003 },
  masqueraded6: { host: "fd00:2::10", localAddress: "fd00:1::10" },
  routed6: { host: "fd00:2::10", localAddress: "fd00:1::11" },
};
const allEchoed = (connections) => Object.fromEntries(Object.keys(connections).map((name) => [name, "echoed"]));

/** Resolves to the address and port that the server sees on one UDP socket's datagrams. */
function udpSource() {
  return client(async (state) => {
    state.udp ??= state.require("dgram").createSocket("udp4");
    state.udp.send("x", 7000, "192.0.2.10");
    return String((await state.require("events").once(state.udp, "message"))[0]);
  });
}

/** The lab's forward chain marks each connection. */
const forwarded = async (gateway) =>
  (await gateway.table("--mark", "0x100")).filter((line) => !/TIME_WAIT|CLOSE /.test(line));

/** The wait includes the count, as the tables also agree while a connection is half closed. */
async function untilAlike(t, count) {
  const areAlike = async () => {
    const lines = await forwarded(one);
    return lines.length === count && String(lines) === String(await forwarded(two));
  };
  await until("the tables to agree", areAlike).catch(() => undefined);
  t.deepEqual(await forwarded(two), await forwarded(one));
  t.is((await forwarded(two)).length, count);
}

test.serial(
  "the standby's table has the active gateway's connections, old and new, with NAT, zones and marks",
  async (t) => {
    await openAll(client, outbound);
    await one.sendTo(two);
    await openAll(client, { bulk: outbound.masqueraded });
    await openAll(server, { inbound: { host: "192.0.2.1", port: 8080 } });
    await udpSource();
    await clientHost.run("ping", "-c1", "192.0.2.10");
    await clientHost.run("ping", "-c1", "-I", "fd00:1::10", "fd00:2::10");
    await untilAlike(t, 12);
    t.deepEqual(await two.run(({ end }) => [end.sync.figures, end.sync.problems]), [{ copied: 12 }, []]);
    const sticky = () => two.host.run("nft", "list set inet slicegate sticky_1_wan_1_ipv4");
    await until("the sticky source", async () => /10\.1\.0\.10 timeout (9|10)m/.test(await sticky()));
  },
);

test.serial("a connection that ends leaves the standby, also if the link was down meanwhile", async (t) => {
  await openAll(client, { short: outbound.masqueraded, missed: outbound.masqueraded });
  await untilAlike(t, 14);
  await client(({ flows }) => void flows.short.socket.end());
  await untilAlike(t, 13);

  await one.run(({ end }) => end.hangUp());
  await until("the link's end", async () => !(await two.isSynced()));
  await client(({ flows }) => void flows.missed.socket.end());
  await until("the connection's end", async () => (await forwarded(one)).length === 12);
  // One that no daemon remembers, one of the host's own, and one of a container.
  const insert = (from, to) =>
    two.host.run("conntrack", ...`-I -p udp -s ${from} -d ${to} --sport 9 --dport 9 -t 500`.split(" "));
  for (const from of ["10.1.0.77", "10.1.0.3", "172.17.0.2"]) await insert(from, "192.0.2.10");
  await one.sendTo(two);
  await untilAlike(t, 12);
  const left = await two.table("-p", "udp", "--dport", "9");
  t.deepEqual(
    left.map((line) => /src=(\S+)/.exec(line)[1]),
    ["10.1.0.3", "172.17.0.2"],
  );
});

/** Resolves when each of the client's named connections, and so many of the server's, have been reset. */
function untilReset(names, atServer) {
  return until("the resets", async () => {
    const errors = await client(({ flows }, wanted) => wanted.map((name) => flows[name].error), names);
    const served = await server((state) => state.served.filter(({ error }) => error === "ECONNRESET").length);
    if (errors.every((error) => error === "ECONNRESET") && served === atServer) return true;
    throw new Error(`${errors} and ${served} at the server`);
  });
}

const tied = { host: "198.51.100.100" };
const tablesOf = async ({ host }) => (await host.run("nft", "list", "tables")).match(/slicegate_\w+/g) ?? [];

/** Moves the role as the daemons do. `released` resolves when the old gateway has no connection left. */
async function handOver(from, to, forMs) {
  await from.run(({ end }) => end.feed.flush());
  await until("the tied connections' table", async () => (await tablesOf(to)).length > 0);
  const finish = { forMs, mac: await macOf(from, "lan") };
  await to.run(
    ({ end }, { forMs, mac }) => end.sync.takeOver({ forMs, macs: new Map([["lan", mac.replaceAll(":", "")]]) }),
    finish,
  );
  await to.hold();
  await pointAt(to);
  await from.drop();
  await from.run(({ end }) => end.feed.flush().then(end.hangUp));
  const released = from.run(({ end }, ms) => end.sync.release(ms), forMs);
  await to.sendTo(from);
  return { released };
}

test.serial("a handover ends no connection, and one on the old gateway's own address finishes there", async (t) => {
  const source = await udpSource();
  await openAll(client, { finishing: tied });
  await startTransfer(client, "bulk");
  await startTransfer(client, "finishing");
  await transfers(client, "bulk");
  const { released } = await handOver(one, two, 120_000);
  await Promise.all([transfers(client, "bulk"), transfers(client, "finishing")]);
  t.deepEqual(await exchange(client, Object.keys(outbound)), allEchoed(outbound));
  t.deepEqual(await exchange(server, ["inbound"]), { inbound: "echoed" });
  t.is(await udpSource(), source);

  t.is(await Promise.race([released, "waiting"]), "waiting");
  await client(({ flows }) => void flows.finishing.socket.removeAllListeners("data").resume().end());
  await released;
  t.is(await client(({ flows }) => flows.finishing.error), undefined);
});

test.serial("after the role has come back, what is still tied is reset at the end of its time", async (t) => {
  await openAll(client, { overdue: tied });
  const { released } = await handOver(two, one, 1500);
  await transfers(client, "bulk");
  t.deepEqual(await exchange(client, Object.keys(outbound)), allEchoed(outbound));
  await released;
  await untilReset(["overdue"], 1);
  await until("the active gateway's tables to go", async () => (await tablesOf(one)).length === 0);
});

test.serial("after a death, shared connections go on, and both ends of an idle tied one are reset", async (t) => {
  await openAll(client, { idle: tied });
  await openAll(server, { inboundTied: { host: "198.51.100.11", port: 8080 } });
  await one.run(({ end }) => end.feed.flush());
  await until("the copies", async () => (await one.copied()) === (await two.copied()));
  // The process dies first. A device that goes down ends its masqueraded connections, and a live one would say so.
  await one.run.program.stop("SIGKILL");
  await one.host.ip(...["lan", "wan", "dhcp"].map((device) => `link set ${device} down`));

  await two.run(({ end }) => end.sync.takeOver());
  await two.hold();
  await pointAt(two);
  await untilReset(["idle"], 2);
  await until("the inbound connection's reset", () => server(({ flows }) => flows.inboundTied.error === "ECONNRESET"));
  await transfers(client, "bulk");
  t.deepEqual(await exchange(client, Object.keys(outbound)), allEchoed(outbound));
  t.deepEqual(await two.run(({ end }) => end.sync.problems), []);
  await two.run(({ end }) => end.sync.stop());
  t.deepEqual(await tablesOf(two), []);
});
