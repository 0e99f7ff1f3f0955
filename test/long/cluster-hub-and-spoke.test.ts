import { untilPaired } from "../../deploy/lab/topology.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { setOptions } from "../support/chain.ts";
import { buildHub, ownCrds } from "../support/hub.ts";
import { hasProblem, newLab } from "../support/lab.ts";
import test from "../support/serial.ts";

/** As KubeSlice's, whose gateways have a status of these fields and none of ours. */
function hubAndSpokeCrds() {
  const crds = ownCrds();
  const { status } = crds.find(({ spec }) => spec.names.kind === "WorkerSliceGateway").spec.versions[0].schema
    .openAPIV3Schema.properties;
  const { connectionState, reason, message, lastTransitionTime } = status.properties;
  status.properties = { connectionState, reason, message, lastTransitionTime };
  return crds;
}

test("spokes follow routeEntireSliceSubnet, only the relay's settings give transit, and the hub hears of each connection", async (t) => {
  const names = ["alpha", "bravo", "charlie"];
  const { api, sites, objects, gateway, hubFlags } = await buildHub(newLab(t), { names, crds: hubAndSpokeCrds() });
  const [alpha, bravo, charlie] = sites;
  await api.create(...objects.filter(({ metadata }) => !/bravo-charlie|charlie-bravo/.test(metadata.name)));
  const untilState = async (name, state) =>
    (await api.until(`${name} to be ${state}`, gateway(name), ({ status }) => status?.connectionState === state))
      .status;
  await bravo.start(hubFlags);
  await untilState("red-bravo-alpha", "Pending");
  await Promise.all([alpha, charlie].map((site) => site.start(hubFlags)));
  await untilPaired(...sites);
  const connected = await untilState("red-bravo-alpha", "Connected");
  t.deepEqual(Object.keys(connected).sort(), ["connectionState", "lastTransitionTime", "reason"]);
  t.is(connected.reason, "TunnelEstablished");

  const flag = (routeEntireSliceSubnet) =>
    Promise.all(
      ["bravo", "charlie"].map((name) => api.patch(gateway(`red-${name}-alpha`), { spec: { routeEntireSliceSubnet } })),
    );
  await flag(true);
  await Promise.all([bravo, charlie].map((site) => site.until("its relay refuses", hasProblem("peer-refuses"))));
  t.false(await pings(bravo.app.host, charlie.app.address));
  await setOptions(alpha, { transit: true });
  t.true(await untilPings(bravo.app.host, charlie.app.address));
  await flag(false);
  await bravo.until("it has no relay", ({ slices }) => slices[0].relay === undefined);
  t.false(await pings(bravo.app.host, charlie.app.address));

  await bravo.daemon.stop();
  t.like((await api.get(gateway("red-bravo-alpha"))).status, { connectionState: "NotConnected", reason: "Stopped" });
  t.like(await untilState("red-alpha-bravo", "NotConnected"), { reason: "Down" });
});
