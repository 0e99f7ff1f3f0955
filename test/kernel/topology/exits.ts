// The Internet through a peer's exit.
import { connect, transfersWhole } from "../../../deploy/lab/traffic.ts";
import { explain, gatewayTo, separate, setOptions, tryCalls } from "../../support/chain.ts";
import { udpFlow } from "../../support/flows.ts";
import { afterPass, hasProblem } from "../../support/lab.ts";
import { cloud, cloudLan, east, eastTill, internet, setAll, shares, web, west } from "../../support/running-chain.ts";
import test from "../../support/serial.ts";

test("a policy sends the Internet through a peer's exit, which refuses what is private, and falls back", async (t) => {
  await setAll();
  const members = [
    { slice: "red", peer: "cloud" },
    { wan: "net1", metric: 2 },
  ];
  const routing = { policies: { inspected: { members } }, rules: [{ policy: "inspected" }] };
  await Promise.all([setOptions(east, { share: shares.east }, routing), setOptions(west, {}, routing)]);
  await east.until("its peer is no exit", hasProblem("peer-refuses"));
  const seenAs = (site) => connect(site.lan.host, web.address, 80);
  t.is(await seenAs(east), east.wan("net1").address);

  await setOptions(cloud, { exit: true, allowAll: true });
  const untilUses = (site, name) =>
    site.until(`its policy uses ${name}`, ({ policies }) =>
      policies[0].members.some(({ wan, percent }) => wan === name && percent === 100),
    );
  await Promise.all([east, west].map((site) => untilUses(site, "red/cloud")));
  await Promise.all([east, west].map(afterPass));
  const exit = (await cloud.until("it is on net1", ({ wans }) => wans[0].active)) && cloud.wan("net1").address;
  await Promise.all(
    ["100.64.0.1", "169.254.7.7", "172.31.0.1"].map((address) => internet.ip(`address add ${address}/32 dev lo`)),
  );
  const calls = {
    shared: [east.lan.host, web.address, 80, eastTill],
    attachment: [east.app.host, web.address, 80, east.app.address],
    unshared: [west.lan.host, web.address, 80, west.addresses.slice],
    private: [east.lan.host, "172.31.0.1", 80, eastTill],
    carrier: [east.lan.host, "100.64.0.1", 80, eastTill],
    linkLocal: [east.lan.host, "169.254.7.7", 80, eastTill],
    lan: [west.lan.host, cloud.lan.address, 80, west.addresses.slice],
    own: [west.lan.host, exit, 80, west.addresses.slice],
  };
  const open = async () =>
    Object.fromEntries(Object.entries(await tryCalls(t, cloud, calls)).filter(([, answer]) => answer));
  t.deepEqual(await open(), { shared: exit, attachment: exit, unshared: exit });
  t.like(await explain(east, east.lan.address, web.address), { outcome: "slice", gateway: "red-east-cloud" });
  t.true(await transfersWhole(west.lan.host, web));
  const forward = `table ip other { chain in { type nat hook prerouting priority -110; tcp dport 8080 dnat to ${cloud.lan.address}:80; }; }`;
  await cloud.pod.nft(forward);
  t.is(await connect(west.lan.host, web.address, 8080), undefined, "no port forward leads round the refusals");
  const expired = west.lan.host.start(["ping", "-n", "-c", "1", "-t", "2", web.address]);
  await expired.prints(/Time to live exceeded/);

  const listed = { from: "west", to: [cloudLan, exit], port: 80 };
  await setOptions(cloud, { exit: true, allow: [{ from: "10.1.17.0/24", to: "0.0.0.0/0" }, listed] });
  t.deepEqual(await open(), { shared: exit, lan: cloud.addresses.lan, own: west.addresses.slice });

  const flow = await udpFlow(east.lan.host, web, { intervalMs: 5 });
  await east.wan("net1").dropSilently();
  await east.until("its gateway is on net2", (status) =>
    gatewayTo(status, cloud).paths.some(({ active, wan }) => active && wan === "net2"),
  );
  await flow.flows();
  t.is(await seenAs(east), exit);
  await east.wan("net1").restore();
  const rejoin = await separate(internet, east, cloud);
  await untilUses(east, "net1");
  await flow.flows();
  t.is(await seenAs(east), east.wan("net1").address);
  await rejoin();
  await untilUses(east, "red/cloud");
  await flow.stop();
});
