import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { pairSites } from "../../deploy/lab/topology.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { editResources, newLab, tunnelsOf } from "../support/lab.ts";
import test from "../support/serial.ts";
import { secretFiles } from "../support/stock-openvpn.ts";

test("a hostile Secret stops its own gateway alone, and no key reaches a log, a command line or the API", async (t) => {
  const lab = newLab(t);
  const internet = await buildInternet(lab);
  const [alpha, bravo, charlie] = await Promise.all(
    ["alpha", "bravo", "charlie"].map((name, index) => Site.build(internet, name, index)),
  );
  await pairSites(lab, [alpha, bravo, charlie]);
  const witness = join(lab.folder, "ran");
  const { pkiPrivateKeyFile, pkiTAKeyFile } = secretFiles(alpha);
  editResources(alpha, "Secret", ({ metadata, data }) => {
    if (metadata.name !== "red-alpha-charlie") return;
    const hostile = `script-security 2\nup "/usr/bin/touch ${witness}"\n${pkiPrivateKeyFile}${pkiTAKeyFile}`;
    data.ovpnConfigFile = Buffer.from(hostile + Buffer.from(data.ovpnConfigFile, "base64")).toString("base64");
  });
  await alpha.start(["--log-level", "debug"]);
  await Promise.all([bravo.start(["--log-level", "debug"]), charlie.start()]);

  const status = await alpha.until("the good gateway is up", ({ gateways }) => gateways[0].state === "up");
  t.like(status.gateways[1], { name: "red-alpha-charlie", state: "invalid" });
  t.like(status.problems[0], {
    code: "directive-refused",
    object: "WorkerSliceGateway/red-alpha-charlie",
    namespace: "kubeslice-default",
  });
  t.regex(status.problems[0].message, /"script-security" is refused/);
  t.regex(status.problems[1].message, /"up" is refused/);
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.false(await pings(charlie.app.host, alpha.app.address));
  t.false(existsSync(witness));

  const exposed = [];
  for (const site of [alpha, bravo]) {
    exposed.push(site.daemon.output, await site.cli("plan", "--all").succeeds().catch(String));
    for (const path of ["/v1/status", "/v1/plan", "/v1/events"]) exposed.push(JSON.stringify(await site.get(path)));
    for (const pid of tunnelsOf(site.daemon))
      exposed.push(...["cmdline", "environ"].map((name) => readFileSync(`/proc/${pid}/${name}`, "utf8")));
  }
  t.regex(alpha.daemon.output, /Peer Connection Initiated/, "OpenVPN's own log is among what is searched");
  const clientKey = /<key>([^]*)<\/key>/.exec(secretFiles(bravo).ovpnConfigFile)[1];
  const keyLines = [pkiPrivateKeyFile, pkiTAKeyFile, clientKey]
    .flatMap((pem) => pem.split("\n"))
    .filter((line) => /^[\w+/]{24,}/.test(line));
  t.true(keyLines.length > 60);
  t.deepEqual(
    keyLines.filter((line) => exposed.join().includes(line.slice(0, 24))),
    [],
  );
});
