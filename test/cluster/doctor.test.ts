import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { asInPod, daemonFlags, doctor, outcomes, withClockOff } from "../support/doctor.ts";
import { gather, leaksIn, materialOf } from "../support/gather.ts";
import { buildHub, namespace } from "../support/hub.ts";
import { newLab } from "../support/lab.ts";
import test from "../support/serial.ts";

const role = (kind, name, space) => ({
  apiVersion: "rbac.authorization.k8s.io/v1",
  kind,
  metadata: { name, namespace: space },
});

test("doctor asks real API servers what the accounts may do and what time it is", async (t) => {
  const { api, sites, objects, hubFlags, localFlags } = await buildHub(newLab(t));
  const [alpha] = sites;
  const apiFlags = [...hubFlags, ...localFlags];
  await api.create(...objects);
  await alpha.start(apiFlags);
  await alpha.until("it has its gateway", ({ gateways }) => gateways[0]?.paths.length > 0);
  const inPod = await asInPod(alpha, [...daemonFlags(alpha), ...apiFlags]);
  const ofServers = async (flags, wrapper) =>
    (await doctor(t, alpha, flags, wrapper)).findings.filter(({ check }) =>
      ["hub", "cluster", "clock"].includes(check),
    );
  t.deepEqual(outcomes(await ofServers([], inPod)), ["ok hub", "ok cluster", "ok clock"]);

  writeFileSync(join(alpha.folder, "labels"), 'app="gateway"');
  const [first, second] = (await alpha.status()).gateways[0].paths.map(({ port }) => port);
  const spec = { type: "NodePort", selector: { app: "gateway" }, ports: [{ port: first, protocol: "UDP" }] };
  await api.create({ apiVersion: "v1", kind: "Service", metadata: { name: "tunnels", namespace: "default" }, spec });
  const lacking = (await ofServers([], inPod)).find(({ outcome }) => outcome === "error");
  t.true(lacking.message.endsWith(`dials udp port ${second}, which no Service of this pod has: tunnels.`));

  // With the daemon down, the state directory still has what the hub gave.
  await alpha.daemon.stop();
  t.deepEqual(outcomes((await doctor(t, alpha, [], inPod)).of("certificate")), ["ok certificate"]);
  const { files } = await gather(alpha, [], inPod);
  t.regex(files["inputs/resources.yaml"], /kind: WorkerSliceGateway/);
  const material = [
    ...objects.filter(({ kind }) => kind === "Secret").flatMap(materialOf),
    "worker-token",
    "local-token",
  ];
  t.deepEqual(leaksIn(files, material), []);

  const withhold = async (object, resource, verb) => {
    const { rules } = await api.get(object);
    for (const rule of rules.filter(({ resources }) => resources.includes(resource)))
      rule.verbs = rule.verbs.filter((one) => one !== verb);
    await api.patch(object, { rules: rules.filter(({ verbs }) => verbs.length > 0) });
  };
  await withhold(role("Role", "worker", namespace), "workerslicegateways", "patch");
  await withhold(role("ClusterRole", "slicegate"), "*/status", "patch");
  const [hub, wide, own, clock] = await until("the server to apply the Roles", async () => {
    const found = await ofServers([...apiFlags, "--state-secret", "other-state"], withClockOff(-3 * 3_600_000));
    if (found.length === 4 && found.every(({ outcome }) => outcome !== "ok")) return found;
    throw new Error(JSON.stringify(found));
  });
  t.deepEqual(outcomes([hub, wide, own, clock]), ["error hub", "warning cluster", "error cluster", "error clock"]);
  t.is(hub.message, `The account may not patch workerslicegateways.worker.kubeslice.io in ${namespace}.`);
  t.regex(wide.message, /^The account may not patch \w+\.batch\.sdewan\.akraino\.org\/status, /);
  t.is(own.message, "The account may not patch secrets named other-state in default.");
  t.regex(clock.message, /^It is 3 hours behind/);

  const stale = api.credentials("stale", namespace, "a-token-that-was-revoked");
  const broken = join(alpha.folder, "kubeconfig");
  writeFileSync(broken, "users: [{ user: { token: not-to-be-shown");
  const refused = await ofServers(["--hub-credentials", stale, "--kubeconfig", broken]);
  t.deepEqual(outcomes(refused), ["error hub", "error cluster", "skipped clock"]);
  t.regex(refused[0].message, /does not accept the credentials/);
  t.notRegex(JSON.stringify(refused), /revoked|not-to-be-shown/);

  await api.server.stop("SIGKILL");
  t.regex((await ofServers(hubFlags))[0].message, /^https:\/\/172\.31\.255\.1:6443 cannot be used: connection refused/);
});
