// Restarts, lost state, and a namespace that leaves its slice.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { setOptions } from "../../support/chain.ts";
import { importOf, serviceOf, untilGone } from "../../support/exports.ts";
import { afterPass } from "../../support/lab.ts";
import { serviceAt } from "../../support/names.ts";
import test from "../../support/serial.ts";
import {
  alpha,
  both,
  bravo,
  fullName,
  podAt,
  pods,
  startDaemon,
  untilCondition,
  untilPodGets,
} from "../../support/service-clusters.ts";

test("names and translations outlast a restart with the API server away, and a daemon that lost its state", async (t) => {
  const [clusterIp] = await podAt(bravo).untilAddresses(fullName("witness"));
  const { uid } = (await bravo.api.get(importOf("witness"))).metadata;
  for (const site of both) {
    await site.daemon.stop();
    await startDaemon(site, ["--kubeconfig", site.api.kubeconfig("expired", { token: "expired-token" }, "default")]);
  }
  t.true(await untilPodGets(bravo, "witness", pods.alpha[0]));

  // Alpha now knows none of its exports, and bravo must not take that for their end.
  await alpha.daemon.stop();
  rmSync(alpha.files.state, { recursive: true });
  // As in a new pod. Beside an earlier run's table, a daemon with no state would wait for the API server.
  await alpha.pod.nft("delete table inet slicegate");
  await startDaemon(alpha, ["--kubeconfig", join(alpha.api.folder, "expired")]);
  await bravo.daemon.stop();
  await startDaemon(bravo);
  await bravo.until("it has read alpha", ({ gateways }) => gateways[0].peerVersion);
  await afterPass(bravo);
  t.truthy(await serviceAt(bravo, "witness.retail"));
  alpha.api.kubeconfig("expired", { token: "local-token" }, "default");
  await untilPodGets(bravo, "witness", pods.alpha[0]);
  t.like(await bravo.api.get(importOf("witness")), { metadata: { uid }, spec: { ips: [clusterIp] } });
});

test("a namespace that leaves the slice loses its imports and its exports", async (t) => {
  await setOptions(alpha, {});
  await untilCondition(alpha, "witness", "Valid", "False NotInSlice");
  for (const { api } of both)
    await Promise.all([untilGone(api, importOf("witness")), untilGone(api, serviceOf("witness-slice"))]);
  const forbidden = both
    .flatMap(({ api }) => api.requests())
    .filter(({ responseStatus, objectRef }) => responseStatus?.code === 403 && !/bindings$/.test(objectRef.resource));
  t.deepEqual(forbidden, []);
});
