// Follows deploy/examples/chain/README.md on plain hosts, with that folder's own settings.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { buildInternet, Uplink } from "../../deploy/lab/internet.ts";
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { separate } from "../support/chain.ts";
import { fleetIn } from "../support/fleet.ts";
import { newLab } from "../support/lab.ts";
import { askerAt } from "../support/names.ts";
import test from "../support/serial.ts";

const example = (file) => readFileSync(`deploy/examples/chain/${file}`, "utf8");

/** `wans` has each device's network. The host has .2 there, and the first gives its default route. */
async function buildHost(internet, name, settings, wans, [router, address, length]) {
  const { lab } = internet;
  const [gateway, host] = await Promise.all([lab.host(name), lab.host(`${name}-lan`)]);
  const uplinks = Object.entries(wans).map(
    ([device, net]) => new Uplink(internet, device, `${name}-${device}`, `${net}.2`, `${net}.1`, {}),
  );
  for (const [index, { device, providerDevice, address, nextHop }] of uplinks.entries()) {
    await lab.link(
      { host: gateway, device, addresses: [`${address}/29`] },
      { host: internet, device: providerDevice, addresses: [`${nextHop}/29`] },
    );
    await gateway.ip(`route add default via ${nextHop} metric ${index}`);
  }
  await lab.link(
    { host: gateway, device: "lan0", addresses: [`${router}/${length}`] },
    { host, device: "eth0", addresses: [`${address}/${length}`], via: router },
  );
  const [config, resources, state] = ["settings.yaml", "resources", "state"].map((part) =>
    join(lab.folder, name, part),
  );
  mkdirSync(resources, { recursive: true });
  writeFileSync(config, settings);
  const inputs = ["--config", config, "--resources", resources];
  const status = async () => JSON.parse(await gateway.start(slicegate("status", "--json")).succeeds());
  return { name, gateway, host, uplinks, inputs, state, status, files: { resources } };
}

test("the retail chain works as its page says", async (t) => {
  const lab = newLab(t);
  const internet = await buildInternet(lab);
  const shop = (number) =>
    buildHost(
      internet,
      `shop${number}`,
      example("shop.yaml").replaceAll("10.1.2.", `10.1.${1 + number}.`),
      { fibre: `100.64.${number}`, lte: `100.65.${number}` },
      ["192.168.1.1", "192.168.1.10", 24],
    );
  const sites = await Promise.all([
    buildHost(internet, "cloud", `${example("cloud.yaml")}dns: { interfaces: [lan0] }`, { eth0: "192.0.2" }, [
      "172.20.0.1",
      "172.20.0.5",
      24,
    ]),
    buildHost(internet, "warehouse", example("warehouse.yaml"), { eth0: "198.51.100" }, [
      "172.21.0.1",
      "172.21.0.10",
      16,
    ]),
    shop(1),
    shop(2),
  ]);
  const [cloud, warehouse, shop1, shop2] = sites;
  for (const [index, uplink] of [...shop1.uplinks, ...shop2.uplinks].entries())
    await uplink.translate(`203.0.113.${10 + index}`);

  const { pair, giveTo } = fleetIn(lab);
  const [, flags] = /--out sites (--block[^`]*?) --site shop3/.exec(example("README.md"));
  await pair(...flags.split(/[\s\\]+/));
  sites.forEach(giveTo);
  t.regex(await lab.start(slicegate("check", ...shop1.inputs)).succeeds(), /192\.168\.1\.0\/24 as 10\.1\.2\.0\/24/);
  for (const { gateway, inputs, state } of sites)
    await gateway.start(slicegate("run", ...inputs, "--state-dir", state)).prints(/"started"/);
  const servers = [
    [cloud, 5432],
    [cloud, 22],
    [cloud, 9100],
    [warehouse, 443],
    [shop2, 9100],
    [shop2, 22],
  ];
  await Promise.all(servers.map(([{ host }, port]) => serve(host, port)));
  for (const site of sites)
    await until(`all to be well at ${site.name}`, async () => {
      const { gateways, problems } = await site.status();
      if (problems.length > 0) throw new Error(JSON.stringify(problems));
      return gateways.every(({ state, peerVersion }) => state === "up" && peerVersion);
    });

  const calls = [
    ["10.1.0.5", 5432],
    ["172.21.0.10", 443],
    ["10.1.3.10", 9100],
    ["10.1.0.5", 22],
    ["10.1.0.5", 9100],
    ["10.1.3.10", 22],
  ];
  const answers = await Promise.all(calls.map(([address, port]) => connect(shop1.host, address, port)));
  t.deepEqual(answers, ["10.1.2.10", "10.1.2.10", "10.1.2.10", undefined, undefined, undefined]);
  const db = "db.retail.svc.slice.local";
  t.deepEqual(await askerAt(shop1.host, "192.168.1.1").untilAddresses(db), ["10.1.0.5"]);
  t.deepEqual(
    await askerAt(cloud.host, "172.20.0.1").untilAddresses(db),
    ["172.20.0.5"],
    "its own LAN calls it directly",
  );
  t.is(await connect(warehouse.host, "10.1.3.10", 9100), "172.21.0.10");
  t.regex(
    await cloud.host.run("curl", "--noproxy", "*", "-sm", "10", "http://10.1.2.1:8701/metrics"),
    /slicegate_gateway_up/,
  );
  t.is(await connect(shop2.host, "10.1.2.1", 8701), undefined, "only the cloud manages a shop");
  const [, question] = /`slicegate (explain [^`]*)`/.exec(example("README.md"));
  t.regex(await cloud.gateway.start(slicegate(...question.split(" "))).succeeds(), /No entry of slices\.red\.allow/);

  await separate(internet, shop1, warehouse);
  await until("the relay to carry the warehouse's LAN", () => connect(shop1.host, "172.21.0.10", 443));

  await pair("--remove", "shop2");
  [cloud, warehouse].forEach(giveTo);
  const isCutOff = async (address, port) => (await connect(shop2.host, address, port)) === undefined;
  await until("shop2 to be cut off", async () => (await isCutOff("10.1.0.5", 5432)) && isCutOff("172.21.0.10", 443));
  t.is(await connect(shop1.host, "10.1.0.5", 5432), "10.1.2.10");
  t.deepEqual((await cloud.status()).problems, []);
});
