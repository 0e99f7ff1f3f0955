// The copying of connections alone, between two gateways that have no daemon.
import test from "ava";
import { Lab } from "../../deploy/lab/lab.ts";
import { until } from "../../deploy/lab/until.ts";
import { buildSyncLab, exchange, openAll, startTransfer, transfers } from "../support/sync-lab.ts";

const lab = new Lab();
const { client, server, clientHost, one, two, pointAt } = await buildSyncLab(lab);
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

async function untilAlike(t, count) {
  const areAlike = async () => String(await forwarded(one)) === String(await forwarded(two));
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
  },
);
