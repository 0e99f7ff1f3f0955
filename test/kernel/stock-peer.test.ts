import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pings, transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { editResources, readDocuments, stoppedSites, writeDocuments } from "../support/lab.ts";
import test from "../support/serial.ts";
import {
  dialStockServer,
  encodeFiles,
  ownFiles,
  secretFiles,
  startStockClient,
  startStockServer,
  useFiles,
} from "../support/stock-openvpn.ts";
import { conformance, upstreamFiles, upstreamPath, upstreamText } from "../support/upstream.ts";

for (const [register, whose, filesFor] of [
  [test, "pair's", ownFiles],
  [conformance, "upstream's", upstreamFiles],
]) {
  register(`slicegate serves stock OpenVPN started with ${whose} client file and upstream's arguments`, async (t) => {
    const { alpha, bravo } = await stoppedSites(t);
    const files = filesFor(alpha, bravo);
    useFiles(alpha, files.server);
    await alpha.start();
    const { port } = (await alpha.status()).gateways[0].paths[0];
    await startStockClient(bravo, files.client.ovpnConfigFile, { address: alpha.wan("net1").address, port });
    const { gateways } = await alpha.until(
      "the path is up",
      ({ gateways: [{ paths }] }) => paths[0].state === "up" && paths[0].cipher,
    );
    t.like(gateways[0], { state: "degraded", paths: [{ cipher: "AES-256-GCM" }] });
    // Upstream's ccd file would pass only the first /24, and the app lies beyond it.
    t.true(await transfersWhole(bravo.app.host, alpha.app));
    t.true(await transfersWhole(alpha.app.host, bravo.app));
    t.true(await pings(bravo.pod, "10.1.255.1"));
  });

  register(`slicegate is a client of stock OpenVPN started with ${whose} server file`, async (t) => {
    const { alpha, bravo } = await stoppedSites(t);
    const files = filesFor(alpha, bravo);
    useFiles(bravo, files.client);
    editResources(bravo, "WorkerSliceGateway", dialStockServer(alpha));
    await startStockServer(alpha, files.server);
    await bravo.start();
    t.like((await bravo.untilGatewaysUp()).gateways[0].paths, [{ cipher: "AES-256-GCM" }]);
    await bravo.app.host.ip("address add 10.1.16.10/20 dev eth0");
    t.true(await transfersWhole(alpha.app.host, { host: bravo.app.host, address: "10.1.16.10" }));
    t.true(await pings(alpha.pod, "10.1.255.2"));
  });
}

test("a server's push adds no route and no address", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const files = secretFiles(alpha);
  const pushes = [
    "route 192.168.77.0 255.255.255.0",
    "redirect-gateway def1",
    "ifconfig-ipv6 fd77::2/64 fd77::1",
    "tun-mtu 600",
    "compress lz4",
  ];
  files.ovpnConfigFile += pushes.map((push) => `push "${push}"\n`).join("");
  editResources(bravo, "WorkerSliceGateway", dialStockServer(alpha));
  await startStockServer(alpha, files);
  await bravo.start(["--log-level", "debug"]);
  await bravo.untilGatewaysUp();
  // The log is written in the background.
  await bravo.daemon.prints(/PUSH_REPLY.*redirect-gateway/);
  t.notRegex(
    await bravo.pod.run("sh", "-c", "ip route show table all; ip address"),
    /192\.168\.77|0\.0\.0\.0\/1\b|fd77|10\.1\.255|mtu 600/,
  );
  t.true(await transfersWhole(bravo.app.host, alpha.app));
});

for (const [year, subnets] of [
  ["2022", ["10.1.1", "10.1.2"]],
  ["2025", ["10.1.0", "10.1.16"]],
]) {
  conformance(`two daemons pair on the objects of a ${year} hub`, async (t) => {
    const { alpha, bravo } = await stoppedSites(t);
    const files = upstreamFiles(alpha, bravo);
    for (const [index, [site, role]] of [
      [alpha, "server"],
      [bravo, "client"],
    ].entries()) {
      const folder = site.files.resources;
      for (const name of readdirSync(folder)) rmSync(join(folder, name));
      for (const name of ["workerslicegateways.yaml", "workersliceconfigs.yaml", "clusters.yaml"]) {
        writeFileSync(
          join(folder, name),
          upstreamText(`kubeslice/hub-${year}`, name).replaceAll("172.30.0.1", alpha.wan("net1").address),
        );
      }
      const [secret] = readDocuments(upstreamPath(`kubeslice/secret-shape/${role}.secret.json`));
      writeDocuments(join(folder, "secret.yaml"), [{ ...secret, data: encodeFiles(files[role]) }]);
      const net = subnets[index];
      await site.pod.ip("address flush dev net0", `address add ${net}.1/24 dev net0`);
      await site.app.host.ip(
        "address flush dev eth0",
        `address add ${net}.10/24 dev eth0`,
        `route replace default via ${net}.1`,
      );
      await site.start();
    }
    t.true(await untilPings(bravo.app.host, `${subnets[0]}.10`));
    const { gateways, slices, problems } = await alpha.until(
      "the gateway is up",
      (status) => status.gateways[0].state === "up",
    );
    t.like(gateways, [
      { name: "red-alpha-bravo", role: "Server" },
      { name: "red-alpha-charlie", state: "pending" },
    ]);
    t.like(slices, [{ interface: "net0", qos: { ceilingKbps: 20_000, guaranteedKbps: 10_000, dscpClass: "AF11" } }]);
    t.like(
      problems.filter(({ severity }) => severity === "error"),
      [{ code: "secret-missing", object: "WorkerSliceGateway/red-alpha-charlie" }],
    );
  });
}
