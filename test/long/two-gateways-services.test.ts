// Services by name at a site with two gateways and no API server.
import test from "ava";
import { serve } from "../../deploy/lab/traffic.ts";
import { Twins } from "../../deploy/lab/twins.ts";
import { until } from "../../deploy/lab/until.ts";
import { writeOptions } from "../support/chain.ts";
import { codes, stoppedSites } from "../support/lab.ts";
import { askerAt } from "../support/names.ts";
import { untilRole } from "../support/twins.ts";

const [own, imported] = ["orders", "stock"].map((name) => `${name}.shop.svc.clusterset.local`);
const exposing = (name, { lan }) => ({ expose: [{ name, port: 80, to: `${lan.address}:8080` }] });
const macOf = async ({ pod }) => JSON.parse(await pod.run("ip", "-json", "link", "show", "net0"))[0].address;

test("only the active gateway answers for a service's address, and names keep theirs with the peer away", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  writeOptions(alpha, exposing("orders.shop", alpha), { dns: { interfaces: ["net0"] } });
  writeOptions(bravo, exposing("stock.shop", bravo));
  const twins = await Twins.build(alpha);
  await Promise.all([twins.start(), bravo.start(), serve(alpha.lan.host, 8080, "echo orders")]);
  const active = await twins.untilSettled();
  const standby = twins.otherThan(active);
  const { host } = alpha.app;
  const app = askerAt(host, alpha.addresses.slice);
  const addresses = () => Promise.all([own, imported].map(async (name) => (await app.untilAddresses(name))[0]));
  const before = await addresses();
  await app.untilAnswered(own, 80, "orders");
  await until("the standby to have both", async () => (await standby.get("/v1/services")).services.length === 2);
  const responders = async () => {
    const arping = host.start(["busybox", "arping", "-b", "-c", "2", "-w", "2", "-I", "eth0", before[0]]);
    await arping.ended;
    const macs = [...arping.stdout.matchAll(/reply from \S+ \[(\S+)\]/g)].map(([, mac]) => mac);
    return [...new Set(macs.map((mac) => mac.replace(/\b\w\b/g, "0$&")))];
  };
  t.deepEqual(await responders(), [await macOf(active)]);

  t.deepEqual(codes(await standby.status()), []);

  await bravo.daemon.stop("SIGKILL");
  const mac = await macOf(standby);
  active.daemon.signal("SIGSTOP");
  // The app sends nothing meanwhile, so only an announcement can change its entry.
  await until("the announcement", async () => (await host.run("ip", "neighbour", "show", before[0])).includes(mac));
  await until("the names", async () => (await app.ask(imported)).answers[0] === before[1]);

  // The one that wakes hears its addresses announced by another, and must not give them up.
  active.daemon.signal("SIGCONT");
  await untilRole(active, "standby");
  await twins.untilSettled();
  t.deepEqual(await responders(), [mac]);
  await Promise.all([bravo.start(), standby.daemon.stop()]);
  await app.untilAnswered(own, 80, "orders");
  t.deepEqual(await addresses(), before);
});
