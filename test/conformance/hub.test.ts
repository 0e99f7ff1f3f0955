import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { toolsEnv } from "../support/api-server.ts";
import { mirrorAsController } from "../support/controller.ts";
import { buildHub, namespace, namespaceObject, reportOf } from "../support/hub.ts";
import { afterPass, codes, newLab, readDocuments, stoppedSites } from "../support/lab.ts";
import { sdewan } from "../support/offline.ts";
import { secretFiles, startStockClient } from "../support/stock-openvpn.ts";
import { conformance, crdsIn, upstreamPath } from "../support/upstream.ts";

for (const year of ["2022", "2025"]) {
  conformance(`two clusters are admitted, pair and report on the CRDs and the Role of ${year}`, async (t) => {
    const [{ rules: workerRules }] = readDocuments(upstreamPath(`kubeslice/hub-${year}/role-worker.yaml`));
    const crds = [...crdsIn(`kubeslice/crds-${year}`), ...(year === "2025" ? crdsIn("sdewan/crds") : [])];
    const { api, sites, objects, gateway, config, hubFlags, localFlags } = await buildHub(newLab(t), {
      crds,
      workerRules,
    });
    const [alpha, bravo] = sites;
    const clusters = sites.map(({ name }) => ({
      apiVersion: "controller.kubeslice.io/v1alpha1",
      kind: "Cluster",
      metadata: { name, namespace },
      spec: {},
    }));
    await api.create(...clusters, namespaceObject("sdewan-system"));
    await alpha.start([...hubFlags, ...localFlags, "--purpose", "edge"]);
    await bravo.start(hubFlags);
    const isOld = year === "2022";
    const admitted = await api.until("admission", clusters[0], ({ spec, status }) =>
      isOld ? spec.nodeIP : status?.registrationStatus,
    );
    t.deepEqual(admitted.spec, isOld ? { nodeIP: "192.0.2.2", networkInterface: "eth0" } : {});
    const status = { nodeIPs: ["192.0.2.2", "192.0.2.10"], networkPresent: true, registrationStatus: "Registered" };
    const { clusterHealth, ...rest } = admitted.status;
    t.deepEqual(rest, { cniSubnet: ["10.244.0.0/24"], ...(isOld ? {} : status) });
    t.is(clusterHealth?.clusterHealthStatus, isOld ? undefined : "Normal");

    await api.create(...objects);
    mirrorAsController(t, api);
    await Promise.all(
      sites.map((site) =>
        site.until(
          "two paths are up on two WANs",
          ({ gateways }) =>
            gateways[0]?.state === "up" && gateways[0].paths.map(({ wan }) => wan).join() === "net1,net2",
        ),
      ),
    );
    t.true(await untilPings(bravo.app.host, alpha.app.address));
    const { spec } = await api.until(
      "the mirrored port",
      gateway("red-bravo-alpha"),
      (found) => reportOf(found).state === "up" && found.spec.remoteGatewayConfig.nodePort,
    );
    const ports = (await alpha.status()).gateways[0].paths.map(({ port }) => port);
    t.deepEqual(
      [spec.remoteGatewayConfig.nodePort, spec.remoteGatewayConfig.nodePorts],
      [ports[0], isOld ? undefined : ports],
    );
    await api.until("the slice's status", config("red-alpha"), (found) =>
      isOld ? found.status?.connectedAppPods : found.status?.sliceHealth?.sliceHealthStatus === "Normal",
    );

    if (!isOld) {
      const zone = sdewan("FirewallZone", "lan", { network: ["office"] }, { namespace: "default" });
      await api.create(zone);
      await api.until("the zone's status", zone, (found) => found.status?.state === "In Sync");
      // Upstream's CRDs would prune a status field that they lack.
      const statuses = [
        [
          "CNFService",
          { fullname: "10.96.0.7", port: "80", dport: "8080" },
          { sip: "10.96.0.7", port: "80", dport: "8080" },
        ],
        [
          "CNFLocalService",
          { localservice: "10.96.0.7", localport: "80", remoteservice: "198.18.0.1", remoteport: "81" },
          { localip: "10.96.0.7", localport: "80", remoteips: ["198.18.0.1"], remoteport: "81" },
        ],
        [
          "CNFHubSite",
          { type: "Device", site: "198.18.0.2", subnet: "172.20.0.0/16", devicepip: "192.0.2.2" },
          { type: "Device", remoteips: ["198.18.0.2"], subnet: "172.20.0.0/16", devicepip: "192.0.2.2" },
        ],
      ];
      for (const [kind, spec, expected] of statuses) {
        const object = sdewan(kind, "sample", spec, { namespace: "default" });
        await api.create(object);
        const isSettled = ({ status }) => status && !status.message;
        t.deepEqual((await api.until(`the ${kind}'s status`, object, isSettled)).status, expected);
      }
      const cnf = {
        apiVersion: zone.apiVersion,
        kind: "CNFStatus",
        metadata: { name: "cnf-status", namespace: "sdewan-system" },
      };
      const [entry] = (await api.until("CNFStatus", cnf, (found) => found.status?.information)).status.information;
      t.like(
        { ...entry, status: JSON.parse(entry.status) },
        {
          purpose: "edge",
          ip: "10.244.0.2",
          status: [{ name: "wan", status: { interfaces: { net1: { status: "online" } } } }],
        },
      );
    }
    // A field that this hub prunes must not be written again and again.
    const writes = () =>
      api.requests().filter(({ verb, objectRef }) => verb === "patch" && objectRef.resource === "clusters").length;
    const before = writes();
    for (let count = 0; count < 5; count++) await afterPass(alpha);
    t.is(writes(), before);
    t.deepEqual(
      [codes(await alpha.status()), api.requests().filter(({ responseStatus }) => responseStatus?.code === 403)],
      [[], []],
    );
  });
}

const proto = `syntax = "proto3";
package sidecar;
message Nothing {}
message Tunnel { string netInterface = 1; string localIP = 2; string peerIP = 3; uint64 latency = 4; uint32 status = 8; }
message Pod { string gatewayPodName = 3; Tunnel tunnelStatus = 4; }
service GwSidecarService { rpc GetStatus(Nothing) returns (Pod); rpc UpdateSliceQosProfile(Nothing) returns (Nothing); }`;

conformance("grpcurl gets GetStatus through the tunnel, and nothing else from anywhere else", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  await alpha.start();
  const { port } = (await alpha.status()).gateways[0].paths[1];
  await startStockClient(bravo, secretFiles(bravo).ovpnConfigFile, { address: alpha.wan("net1").address, port });
  await alpha.until("the path is up", ({ gateways }) => gateways[0].paths[1].state === "up");
  writeFileSync(join(bravo.folder, "sidecar.proto"), proto);
  const call = async (host, address, method) => {
    const args = [
      "-plaintext",
      "-emit-defaults",
      "-connect-timeout",
      "2",
      "-proto",
      "sidecar.proto",
      `${address}:5000`,
      `sidecar.GwSidecarService/${method}`,
    ];
    const client = host.start(["grpcurl", ...args], { cwd: bravo.folder, env: toolsEnv });
    await client.ended;
    return client.output;
  };
  t.like(JSON.parse(await call(bravo.pod, "10.1.255.1", "GetStatus")), {
    gatewayPodName: "red-alpha-bravo-1-0-slicegate",
    tunnelStatus: { localIP: "10.1.255.1", peerIP: "10.1.255.2", status: 0 },
  });
  t.regex(await call(bravo.pod, "10.1.255.1", "UpdateSliceQosProfile"), /Unimplemented/);
  t.true(await pings(alpha.lan.host, alpha.addresses.lan));
  const strangers = [
    [alpha.lan.host, "169.254.64.9"],
    [alpha.app.host, "169.254.64.9"],
    [alpha.app.host, alpha.addresses.slice],
  ];
  for (const answer of await Promise.all(strangers.map(([host, address]) => call(host, address, "GetStatus"))))
    t.regex(answer, /Failed to dial/);
});
