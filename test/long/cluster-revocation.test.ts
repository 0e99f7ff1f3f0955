import { untilPaired } from "../../deploy/lab/topology.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { buildHub, namespace } from "../support/hub.ts";
import { keysOf, newKeys, untilStoredKeySets } from "../support/keys.ts";
import { hasProblem, newLab } from "../support/lab.ts";
import test from "../support/serial.ts";

test("an annotation on the hub's Secret locks out a site that still has the old keys", async (t) => {
  const { lab, api, sites, objects, secret, hubFlags } = await buildHub(newLab(t));
  const [alpha, bravo] = sites;
  await api.create(...objects);
  for (const site of sites) await site.start(hubFlags);
  await untilPaired(...sites);

  // Bravo's Secret stays as it is, which is what a site sees whose token has been withdrawn.
  const keys = await newKeys(lab, ["--namespace", namespace]);
  await api.delete(secret("red-alpha-bravo"));
  await api.create(keys.secretOf(alpha));
  await alpha.until("it keeps the old keys", hasProblem("old-keys-in-use"));
  t.true(await untilPings(bravo.app.host, alpha.app.address));

  // This is the request that `kubectl annotate` makes.
  await api.patch(keys.secretOf(alpha), { metadata: { annotations: { "slicegate/revoked-at": "1798572000" } } });
  await alpha.until("the old keys have gone", (status) => keysOf(status) === "down newest,down newest", 10_000);
  await bravo.until("it is cut off", ({ gateways }) => gateways[0].state === "down");
  t.false(await pings(bravo.app.host, alpha.app.address));
  await untilStoredKeySets(alpha, [1]);
});
