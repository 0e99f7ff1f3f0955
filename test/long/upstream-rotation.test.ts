// The peer here is a script that does on the hub what an upstream worker does, with stock OpenVPN for its pods.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { toolsEnv } from "../support/api-server.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { buildHub, namespace } from "../support/hub.ts";
import { keysOf, newKeys, untilKeysChanged } from "../support/keys.ts";
import { codes, hasProblem, newLab, readDocuments } from "../support/lab.ts";
import { activePath, addSettings, pathsOf } from "../support/paths.ts";
import { decodeFiles } from "../support/stock-openvpn.ts";
import { appInFirstBlock, UpstreamSite } from "../support/upstream-site.ts";
import { conformance, crdsIn, upstreamPath } from "../support/upstream.ts";

const [server, client] = ["red-alpha-bravo", "red-bravo-alpha"];
const secondsAgo = (seconds) => new Date(Date.now() - seconds * 1000).toISOString().replace(/\.\d+/, "");
const named = (apiVersion, kind, name) => ({
  apiVersion: `${apiVersion}.kubeslice.io/v1alpha1`,
  kind,
  metadata: { name, namespace },
});
const recyclerNamed = (name) => named("worker", "WorkerSliceGwRecycler", name);
const nextGeneration = (name) => name.replace(/[01]$/, (digit) => String(1 - digit));

async function rotatingHub(t, shapes) {
  const [{ rules: workerRules }] = readDocuments(upstreamPath("kubeslice/hub-2025/role-worker.yaml"));
  const hub = await buildHub(newLab(t), { crds: crdsIn("kubeslice/crds-2025"), workerRules, shapes });
  const { lab, api, sites, objects } = hub;
  const rotation = named("controller", "VpnKeyRotation", "red");
  const spec = { sliceName: "red", clusterGatewayMapping: { alpha: [server], bravo: [client] }, rotationCount: 1 };
  const clusters = sites.map(({ name }) => ({ ...named("controller", "Cluster", name), spec: {} }));
  const firstAt = secondsAgo(3600);
  await api.create(...clusters, ...objects, { ...rotation, spec: { ...spec, certificateCreationTime: firstAt } });
  const keys = await newKeys(lab, ["--namespace", namespace]);
  const newAt = secondsAgo(0);
  return {
    ...hub,
    firstAt,
    newAt,
    newFilesOf: (site) => decodeFiles(keys.secretOf(site)),
    /** The controller's part. */
    async rotate(watcher) {
      for (const site of sites) await api.delete(keys.secretOf(site));
      await watcher.until("its Secret has gone", hasProblem("secret-missing"));
      await api.create(...sites.map(keys.secretOf));
      await api.patch(rotation, { spec: { certificateCreationTime: newAt, rotationCount: 2 } });
    },
    setEntry: (name, status, lastUpdatedTimestamp) =>
      api.patch(
        rotation,
        { status: { currentRotationState: { [name]: { status, lastUpdatedTimestamp } } } },
        "/status",
      ),
    untilEntry: (name, status, time) =>
      api.until(`${name} to be ${status}`, rotation, (found) => {
        const entry = found.status.currentRotationState[name];
        return entry.status === status && entry.lastUpdatedTimestamp === time;
      }),
    recyclers: async () => (await api.call("GET", api.path(recyclerNamed(), false))).items,
  };
}

conformance(
  "as a client, it answers an upstream server's recyclers and changes keys with no packet lost",
  async (t) => {
    const hub = await rotatingHub(t);
    const { api, sites, gateway, secret, firstAt, newAt, untilEntry } = hub;
    const [alpha, bravo] = sites;
    const upstream = await UpstreamSite.on(alpha, "10.1.16.0/20");
    // Upstream lists its Services by name, so a new port lands between the old ones.
    const publish = () => {
      const nodePorts = [...upstream.pods].sort().map(([, { port }]) => port);
      return api.patch(gateway(client), {
        spec: { remoteGatewayConfig: { nodeIps: [alpha.wan("net1").address], nodePorts } },
      });
    };
    const olds = [0, 1].map((instance) => `${server}-${instance}-0`);
    for (const [index, name] of olds.entries())
      await upstream.startServer(name, decodeFiles(secret(server)), 31_000 + index);
    await Promise.all([publish(), upstream.route(), bravo.start(hub.hubFlags)]);
    await bravo.untilGatewaysUp();
    await untilEntry(client, "COMPLETE", firstAt);
    const app = await appInFirstBlock(bravo);
    const flows = [await tcpFlow(alpha.app.host, app), await udpFlow(app.host, alpha.app, { intervalMs: 5 })];

    await hub.rotate(bravo);
    await untilEntry(client, "SECRET_UPDATED", firstAt);
    t.is(keysOf(await bravo.status()), "up old,up old");
    await hub.setEntry(client, "IN_PROGRESS", newAt);
    const proto =
      'syntax = "proto3"; package sidecar; message Pod { string name = 3; } service GwSidecarService { rpc GetStatus(Pod) returns (Pod); }';
    writeFileSync(join(alpha.folder, "sidecar.proto"), proto);
    for (const serverId of olds) {
      const args = [
        "grpcurl",
        "-plaintext",
        "-proto",
        "sidecar.proto",
        "10.1.255.2:5000",
        "sidecar.GwSidecarService/GetStatus",
      ];
      const { name } = JSON.parse(
        await upstream.pods.get(serverId).pod.start(args, { cwd: alpha.folder, env: toolsEnv }).succeeds(),
      );
      const gwPair = { serverId, clientId: new RegExp(`^${client}-\\d-[01]`).exec(name)[0] };
      const spec = { sliceName: "red", sliceGwServer: server, sliceGwClient: client, gwPair, state: "init" };
      await api.create({ ...recyclerNamed(serverId), spec: { ...spec, request: "verify_new_deployment_created" } });
    }
    const ask = (request) => Promise.all(olds.map((name) => api.patch(recyclerNamed(name), { spec: { request } })));
    const untilAnswered = (response) =>
      Promise.all(
        olds.map((name) =>
          api.until(response, recyclerNamed(name), ({ status }) => status.client.response === response),
        ),
      );

    await ask("create_new_deployment");
    for (const [index, name] of olds.entries())
      await upstream.startServer(nextGeneration(name), hub.newFilesOf(alpha), 32_000 + index);
    t.false(
      (await hub.recyclers()).some(({ status }) => status),
      "it does not answer before the new paths are up",
    );
    await publish();
    await untilAnswered("new_deployment_created");
    t.is(keysOf(await bravo.status()), "up old,up newest,up old,up newest");
    await Promise.all([ask("update_routing_table"), upstream.route(olds.map(nextGeneration))]);
    await untilAnswered("routing_table_updated");
    t.is(activePath(await bravo.status()).keys, "newest");
    await ask("delete_old_gw_deployment");
    await untilAnswered("old_gw_deployment_deleted");
    for (const name of olds) await upstream.remove(name);
    await publish();
    await untilKeysChanged(bravo);
    const [tcp, udp] = await Promise.all(flows.map((flow) => flow.stop()));
    t.like({ tcp, udp }, { tcp: { whole: true }, udp: { lost: 0 } });
    t.deepEqual(
      [codes(await bravo.status()), api.requests().filter(({ responseStatus }) => responseStatus?.code === 403)],
      [[], []],
    );

    const untilHealth = (wanted) =>
      api.until(wanted, hub.config("red-bravo"), ({ status }) => status.sliceHealth.sliceHealthStatus === wanted);
    await untilHealth("Normal");
    addSettings(bravo, { slices: { red: { expose: [{ address: "10.1.17.9", port: 80, to: "10.96.0.10:80" }] } } });
    await untilHealth("Warning");
    t.deepEqual(codes(await bravo.status()), ["beyond-first-block"]);
  },
);

for (const [way, shapes] of [
  ["on its WANs", undefined],
  ["behind a Service", { alpha: { wans: 0 } }],
]) {
  conformance(
    `as a server ${way}, it drives an upstream client through the recyclers with no packet lost`,
    async (t) => {
      const hub = await rotatingHub(t, shapes);
      const { api, sites, gateway, secret, firstAt, newAt, untilEntry } = hub;
      const [alpha, bravo] = sites;
      const { address } = alpha.uplinks[0];
      writeFileSync(join(alpha.folder, "labels"), 'app="slicegate"');
      await api.create({
        apiVersion: "v1",
        kind: "Node",
        metadata: { name: "one" },
        status: { addresses: [{ type: "ExternalIP", address }] },
      });
      await alpha.start([...hub.hubFlags, ...hub.localFlags]);
      const upstream = await UpstreamSite.on(bravo, "10.1.0.0/20");
      const ports = async () => (await api.get(gateway(server))).spec.localGatewayConfig.nodePorts;
      const unusedPort = () =>
        until("a port that no pod has", async () =>
          (await ports()).find((port) => ![...upstream.pods.values()].some((pod) => pod.port === port)),
        );
      // Its generations need not be ours.
      for (const name of [`${client}-1-1`, `${client}-0-1`])
        await upstream.startClient(name, decodeFiles(secret(client)), address, await unusedPort());
      await Promise.all([upstream.route(), alpha.untilGatewaysUp(), untilEntry(server, "COMPLETE", firstAt)]);
      const oldPorts = await ports();
      const flows = [
        await tcpFlow(bravo.app.host, alpha.app),
        await udpFlow(alpha.app.host, bravo.app, { intervalMs: 5 }),
      ];

      await hub.setEntry(client, "COMPLETE", firstAt);
      await hub.rotate(alpha);
      await untilEntry(server, "SECRET_UPDATED", firstAt);
      t.deepEqual(await hub.recyclers(), [], "it waits for the client to have its Secret");
      await hub.setEntry(client, "SECRET_UPDATED", firstAt);
      await Promise.all([server, client].map((name) => untilEntry(name, "IN_PROGRESS", newAt)));

      for (const clientId of [`${client}-0-1`, `${client}-1-1`]) {
        const found = await until(`a recycler for ${clientId}`, async () =>
          (await hub.recyclers()).find(({ spec }) => spec.gwPair.clientId === clientId),
        );
        const serverId = found.metadata.name;
        t.regex(serverId, /^red-alpha-bravo-[01]-[01]$/);
        const recycler = recyclerNamed(serverId);
        const untilAsked = (request) => api.until(request, recycler, ({ spec }) => spec.request === request);
        const answer = (response) => api.patch(recycler, { status: { client: { response } } }, "/status");
        t.like(await untilAsked("create_new_deployment"), {
          metadata: { labels: { slice_name: "red", slicegw_name: server } },
          spec: {
            state: "new_deployment_created_state",
            sliceGwServer: server,
            sliceGwClient: client,
            gwPair: { serverId, clientId },
          },
        });
        await upstream.startClient(nextGeneration(clientId), hub.newFilesOf(bravo), address, await unusedPort());
        await answer("new_deployment_created");
        await untilAsked("update_routing_table");
        await upstream.route([...upstream.pods.keys()].filter((name) => name !== clientId));
        await answer("routing_table_updated");
        await untilAsked("delete_old_gw_deployment");
        t.true((await ports()).includes(upstream.pods.get(clientId).port), "the port stays until its pod has gone");
        await upstream.remove(clientId);
        await answer("old_gw_deployment_deleted");
      }
      const { status } = await untilEntry(server, "COMPLETE", newAt);
      t.like(status, {
        currentRotationState: { [client]: { status: "COMPLETE" } },
        statusHistory: { [server]: [{ status: "COMPLETE" }] },
      });
      t.deepEqual(await hub.recyclers(), []);
      const [changed] = await untilKeysChanged(alpha);
      t.deepEqual(
        pathsOf(changed).map(({ port }) => port),
        await ports(),
      );
      t.false((await ports()).some((port) => oldPorts.includes(port)));
      const [tcp, udp] = await Promise.all(flows.map((flow) => flow.stop()));
      t.like({ tcp, udp }, { tcp: { whole: true }, udp: { lost: 0 } });
      if (shapes) {
        const { spec } = await api.get({
          apiVersion: "v1",
          kind: "Service",
          metadata: { name: `slicegate-${server}`, namespace: "default" },
        });
        t.deepEqual(
          spec.ports.map(({ nodePort, targetPort }) => [nodePort, targetPort]),
          (await ports()).map((port) => [port, port]),
        );
      }
    },
  );
}

conformance("two slicegates change keys on their ports, with no recycler, and each says when it is done", async (t) => {
  const hub = await rotatingHub(t);
  const { sites, firstAt, newAt, untilEntry } = hub;
  for (const site of sites) await site.start(hub.hubFlags);
  const [before] = await Promise.all(sites.map((site) => site.untilGatewaysUp()));
  await Promise.all([server, client].map((name) => untilEntry(name, "COMPLETE", firstAt)));
  const flow = await udpFlow(sites[1].app.host, sites[0].app, { intervalMs: 5 });
  await hub.rotate(sites[0]);
  await Promise.all([server, client].map((name) => untilEntry(name, "COMPLETE", newAt)));
  const [after] = await untilKeysChanged(...sites);
  t.deepEqual(...[after, before].map((status) => pathsOf(status).map(({ port }) => port)));
  t.like(await flow.stop(), { lost: 0 });
  t.false(
    hub.api
      .requests()
      .some(({ verb, objectRef }) => verb === "create" && objectRef.resource === "workerslicegwrecyclers"),
  );
});
