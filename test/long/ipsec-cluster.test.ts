// IPsec's resources and their Secret, from a real API server.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { startHub } from "../support/hub.ts";
import { lanConnection, loadPeer, startPeer, tunnelTo } from "../support/ipsec-peers.ts";
import { ipsecProposal } from "../support/ipsec-resources.ts";
import { oneSite } from "../support/lab.ts";
import test from "../support/serial.ts";

test("a tunnel takes its key from the one Secret that it may read, and its status says what is wrong", async (t) => {
  const { lab, internet, site } = await oneSite(t);
  const [{ api, localFlags }, peer] = await Promise.all([startHub(lab, [site]), startPeer(internet, "office", 0)]);
  await loadPeer(peer);
  const inDefault = (object, more) => ({ ...object, metadata: { ...object.metadata, namespace: "default", ...more } });
  const proposal = inDefault(ipsecProposal("modern", "aes128gcm16", "md5", "ecp256"));
  const tunnel = inDefault(tunnelTo(peer, { pre_shared_key: undefined, connections: [lanConnection(peer)] }), {
    annotations: { "slicegate/secret": "office" },
  });
  const metadata = { name: "office", namespace: "default" };
  const secret = {
    apiVersion: "v1",
    kind: "Secret",
    metadata,
    stringData: { pre_shared_key: peer.key, other: "not ours" },
  };
  await api.create(proposal, tunnel, secret);
  await site.start([...localFlags, "--purpose", "edge"]);
  const says = (object, pattern) =>
    api.until(`its status to match ${pattern}`, object, ({ status }) => pattern.test(status?.message));
  await says(proposal, /md5 is broken/);
  await says(tunnel, /no Secret office .* or the gateway may not read it/);

  const apiVersion = "rbac.authorization.k8s.io/v1";
  const rules = [{ apiGroups: [""], resources: ["secrets"], resourceNames: ["office"], verbs: ["list", "watch"] }];
  const binding = { roleRef: { kind: "Role", name: "office" }, subjects: [{ kind: "User", name: "local" }] };
  await api.create(
    { apiVersion, kind: "Role", metadata, rules },
    { apiVersion, kind: "RoleBinding", metadata, ...binding },
  );
  await api.patch(proposal, { spec: { hash_algorithm: "sha256" } });
  await untilPings(site.lan.host, peer.lan.address);
  for (const object of [proposal, tunnel])
    await api.until("it to be in sync", object, ({ status }) => status.state === "In Sync" && !status.message);

  await loadPeer(peer, { key: "another key" });
  await peer.swan.swanctl("--terminate", "--ike", "site");
  await says(tunnel, /The tunnel is down: the peer refuses this end's authentication/);

  const archive = join(site.folder, "report.tar.gz");
  await site.cli("gather", ...site.inputFlags, "--state-dir", site.files.state, "--out", archive).succeeds();
  const gathered = await site.pod.run("tar", "--extract", "--to-stdout", "--file", archive);
  t.regex(gathered, /remote_identifier: office\.example/);
  const holds = (text, value) => text.includes(value) || text.includes(btoa(value));
  t.false(holds(gathered + site.daemon.output + JSON.stringify(await site.status()), peer.key));
  const stored = readdirSync(site.files.state)
    .filter((name) => name.endsWith(".json"))
    .map((name) => readFileSync(join(site.files.state, name), "utf8"))
    .join();
  t.deepEqual([holds(stored, peer.key), holds(stored, "not ours")], [true, false]);
});
