import test from "../support/serial.ts";
import { pings } from "../../deploy/lab/traffic.ts";
import { newLab } from "../support/lab.ts";

test("an IFB queues what a device sends beside another program's filter, is bypassed when broken, and leaves no trace", async (t) => {
  const lab = newLab(t);
  const [near, far] = await Promise.all([lab.host("near"), lab.host("far")]);
  await lab.link(
    { host: near, device: "eth0", addresses: ["192.0.2.1/24"] },
    { host: far, device: "eth0", addresses: ["192.0.2.2/24"] },
  );
  const shape = async (...words) => {
    const script = [process.execPath, "--import=tsx", "test/support/shape-once.ts"];
    const { failures, changed } = JSON.parse(await near.run(...script, ...words));
    t.deepEqual(failures, []);
    return changed;
  };
  const tc = (line) => near.run("tc", ...line.split(" "));
  const queuedPackets = async () => JSON.parse(await tc("-s -j qdisc show dev slgup1 root"))[0].packets;
  const isQueued = async () => {
    const before = await queuedPackets();
    return (await pings(near, "192.0.2.2")) && (await queuedPackets()) > before;
  };

  await shape("eth0");
  t.true(await isQueued());
  await tc("filter add dev eth0 ingress prio 1 u32 match u32 0 0");
  t.deepEqual(await shape("eth0"), []);

  await near.ip("link delete slgup1");
  t.false(await pings(near, "192.0.2.2"));
  await shape("--bypass", "eth0");
  t.true(await pings(near, "192.0.2.2"));
  await shape("eth0");
  t.true(await isQueued());

  await shape();
  t.true(await pings(near, "192.0.2.2"));
  t.notRegex(await near.run("ip", "link"), /slgup1/);
  t.is(await tc("filter show dev eth0 egress"), "");
  t.regex(await tc("filter show dev eth0 ingress"), /pref 1 u32/);
});
