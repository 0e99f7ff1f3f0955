// Restarts, lost state, and the removal of the release, a namespace and the slice.
import { copyFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../../deploy/lab/until.ts";
import { address as apiAddress } from "../../support/api-server.ts";
import { hubObject } from "../../support/controller.ts";
import { importOf, serviceOf, untilGone } from "../../support/exports.ts";
import { namespace } from "../../support/hub.ts";
import test from "../../support/serial.ts";
import {
  api,
  app,
  bravo,
  config,
  controller,
  deployment,
  fullName,
  hubFlags,
  hubWrites,
  onHub,
  pod,
  pods,
  retail,
  services,
  startDaemon,
  untilNoProblems,
  untilPodGets,
  untilUpstreamGets,
  upstreamPods,
} from "../../support/service-hub.ts";

test("a restart withdraws nothing, and names outlast it with the hub away or the state lost", async (t) => {
  const [clusterIp] = await pod.untilAddresses(fullName("web"));
  const since = hubWrites().length;
  const untilAllWorks = async () => {
    await app.untilAnswered(fullName("web"), 8080, upstreamPods["web-1"]);
    await Promise.all([untilPodGets("web", 8080, upstreamPods["web-1"]), untilUpstreamGets("orders", pods[1])]);
  };
  const away = api.credentials("away", namespace);
  writeFileSync(join(away, "endpoint"), `https://${apiAddress}:6444`);
  await bravo.daemon.stop();
  // A new pod gets all but this file.
  rmSync(join(bravo.files.state, "exports.json"));
  await startDaemon(["--hub-credentials", away]);
  await bravo.until("the hub is away", ({ problems }) => problems.some(({ object }) => object === "Hub"));
  await untilAllWorks();
  copyFileSync(join(hubFlags[1], "endpoint"), join(away, "endpoint"));
  await untilNoProblems();

  await bravo.daemon.stop();
  rmSync(bravo.files.state, { recursive: true });
  await startDaemon();
  await untilAllWorks();
  t.deepEqual([hubWrites().slice(since), await pod.untilAddresses(fullName("web"))], [[], [clusterIp]]);
});

test("when the release goes, its exports go from the hub, and upstream's stay", async (t) => {
  await api.delete(deployment);
  await bravo.daemon.stop();
  await untilGone(api, onHub("orders"));
  t.deepEqual(
    (await controller.list("ServiceExportConfig")).map(({ metadata }) => metadata.name),
    ["web-retail-alpha"],
  );
  await api.create(deployment);
  await startDaemon();
  await untilUpstreamGets("orders", pods[1]);
});

test("a namespace that is offboarded loses its label, exports and imports, and the slice can be deleted", async (t) => {
  await controller.apply("red", { applicationNamespaces: [] });
  await api.until("the label to go", retail, ({ metadata }) => !metadata.labels["kubeslice.io/slice"]);
  const gone = [onHub("orders"), importOf("orders"), importOf("web"), serviceOf("web-slice")];
  await Promise.all(gone.map((object) => untilGone(api, object)));
  t.is((await app.ask(fullName("web"))).status, "NXDOMAIN");
  await api.until("the report", config, ({ status }) => status.onboardedAppNamespaces.length === 0);

  await t.throwsAsync(controller.deleteSlice("red"), { message: /service export configs/ });
  await api.delete(hubObject("ServiceExportConfig", "web-retail-alpha"));
  await until("the slice to be deleted", () => controller.deleteSlice("red").then(() => true));
  await bravo.until("its slice has gone", ({ slices }) => slices.length === 0);
  const forbidden = api
    .requests()
    .filter(({ responseStatus, objectRef }) => responseStatus?.code === 403 && !/bindings$/.test(objectRef.resource));
  t.deepEqual([forbidden, [...services.refused]], [[], []]);
});
