import { readdirSync } from "node:fs";
import { Mwan3Tracker } from "../../cnf/tracking/mwan3-tracker.ts";
import { completeTracking } from "../../cnf/tracking/options.ts";
import { LinkRecord } from "../../cnf/tracking/record.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { cli, siteFrom } from "../support/offline.ts";
import { conformance, upstreamPath, upstreamText } from "../support/upstream.ts";

const pauses = {
  interval: "intervalMs",
  failure_interval: "failureIntervalMs",
  recovery_interval: "recoveryIntervalMs",
};

/** Runs the real tracker against scripted answers, and gives its state after each round. */
function replay({ targets: count, config, rounds }) {
  const targets = Array.from({ length: count }, (_, index) => ({ name: String(index), address: "192.0.2.1" }));
  const timers = { timeoutMs: 1, intervalMs: 1, keepFailureInterval: config.keep_failure_interval === 1 };
  // Set apart, as the inputs never let reliability exceed the targets.
  const tracking = {
    ...completeTracking({ targets: ["any"], pace: "mwan3", down: config.down, up: config.up, ...timers }),
    reliability: config.reliability,
  };
  const record = new LinkRecord(config.initial_state !== "offline", () => undefined);
  const seen = [];
  const prober = {
    send(_, name, onAnswer) {
      if (rounds[seen.length].in[Number(name)] === "+") queueMicrotask(onAnswer);
      return () => undefined;
    },
  };
  return new Promise((resolve) => {
    const addRound = record.addRound.bind(record);
    record.addRound = (...round) => {
      addRound(...round);
      const { state: status, lost, turn, pause } = record.score;
      seen.push({
        status,
        score: record.score.points(tracking),
        lost,
        turn,
        pause,
        targets: count > 1 ? record.targets : undefined,
      });
      if (seen.length < rounds.length) return;
      tracker.stop();
      resolve(seen);
    };
    const tracker = new Mwan3Tracker({ prober, targets, tracking, record });
  });
}

conformance("the tracker goes through the rounds that were observed of mwan3's", async (t) => {
  const { sequences } = JSON.parse(upstreamText("sdewan/tracker-sequences.json"));
  for (const sequence of sequences) {
    const expected = sequence.rounds.map(({ status, staleLabel, score, lost, turn, pause, targets }) => ({
      status: staleLabel ? "disconnecting" : status,
      score,
      lost,
      turn,
      pause: pauses[pause],
      targets,
    }));
    t.deepEqual(await replay(sequence), expected, sequence.name);
  }
  t.is(sequences.flatMap(({ rounds }) => rounds).length, 86);
});

const brief = ({ problems }) =>
  problems
    .filter(({ code }) => code !== "tracking-slow")
    .map(({ code, message }) => `${code} ${message.replace(/^resources\/all.yaml:\d+: /, "").split(/\. |\.$/)[0]}`);

conformance("each of the real mwan3 files loads, or gets its exact reason", (t) => {
  const read = (file, names) => {
    const config = `wans: { ${names.map((name, index) => `net${index}: { name: ${name}, nextHop: 192.0.2.${index + 1} }`)} }`;
    const site = siteFrom(t, { config, mwan3: upstreamText("sdewan/mwan3", file) });
    const { wans, policies, rules } = site.multiWan;
    return [wans.filter(({ enabled }) => enabled).length, policies.length, rules.map(({ name }) => name), brief(site)];
  };
  t.deepEqual(read("03-odd-even-masks.uci", ["wan", "wan2", "wan3"]), [
    ...[3, 6, ["sticky_even", "sticky_odd", "default_rule"]],
    [
      "value-invalid mwan3:70: reliability: expected at most the number of track_ip, 2, or the link could never be online",
    ],
  ]);
  t.deepEqual(read("04-weight-1000.uci", ["wan1", "wan2"]), [2, 5, ["https", "default_rule_v4"], []]);
  t.deepEqual(read("07-edited-stock.uci", ["wan"]), [1, 5, ["https", "default_rule"], []]);
});

conformance("each of upstream's sample resources loads, or gets its exact reason", (t) => {
  const annotations = downwardApi({
    "k8s.plugin.opnfv.org/nfn-network": {
      interface: [1, 2].map((number) => ({ name: `ovn-net${number}`, interface: `net${number}` })),
    },
  });
  const resources = readdirSync(upstreamPath("sdewan/resources"))
    .map((name) => upstreamText("sdewan/resources", name))
    .join("\n---\n");
  const names = new Map([["foo.default.svc.cluster.local", ["10.96.0.7"]]]);
  const site = siteFrom(t, { annotations, resources, names, purpose: "cnf1" });
  t.deepEqual(brief(site), [
    "kind-unsupported kind: the daemon writes the CNFStatus, and reads none",
    "reference-unknown spec.src: no device or annotated network here matches iface1",
    "value-invalid spec.dest_ip: DNAT needs dest_ip, or dest_port to redirect to this host",
    ...Array(2).fill(
      "ipsec-weak-key Its key has fewer than 16 characters, and whoever poses as the peer can try guesses offline",
    ),
  ]);
  t.like(site.multiWan.rules, [
    {
      name: "sample",
      sticky: { timeoutSeconds: 200 },
      target: {
        members: [
          { metric: 2, weight: 2 },
          { metric: 3, weight: 3 },
        ],
      },
    },
  ]);
  t.like(site.usersRouting.rules, [{ inverted: true, from: "192.167.24.0/24", action: 40, mark: { value: 0x110 } }]);
  t.like(
    site.firewall.destinationNat.find(({ reason }) => reason === "CNFService/cnfservice-sample"),
    { match: { destinationPorts: { ranges: [[8080, 8080]] } }, address: "10.96.0.7", ports: [8866, 8866] },
  );
  t.deepEqual(site.podSelections, [{ namespace: "default", labelSelector: "app=myapp" }]);
  const used = new Set(
    Object.values(site.firewall)
      .flat()
      .map(({ reason }) => reason?.split("/")[0]),
  );
  t.deepEqual(
    ["FirewallZone", "FirewallRule", "FirewallForwarding", "FirewallSNAT"].filter((kind) => !used.has(kind)),
    [],
  );
  t.like(siteFrom(t, { annotations, resources, purpose: "cnf3" }).usersRouting.routes, [
    { table: 40, destination: "192.167.23.0/24", via: "172.16.44.11", device: "net1" },
  ]);
});

conformance("upstream's CRDs, networks and pods are nothing to complain of in a resource folder", (t) => {
  for (const folder of ["crds", "networks"])
    t.deepEqual(
      JSON.parse(cli(["check", "--json", "--resources", upstreamPath("sdewan", folder)]).stdout).problems,
      [],
    );
  const { problems } = JSON.parse(cli(["check", "--json", "--resources", upstreamPath("sdewan/pods")]).stdout);
  t.deepEqual(
    problems.map(({ message }) => message.replace(/.*\//, "")),
    ["e2e-gateway-key.json", "onap-vfw-eth-names.json"].map((name) => `${name}:1: kind: expected text, got nothing.`),
  );
});

conformance("upstream's IPsec samples are the two ends of one route-based tunnel", (t) => {
  const read = (end) => {
    const texts = ["proposal", end].map((kind) => upstreamText("sdewan/resources", `batch_v1alpha1_ipsec${kind}.yaml`));
    const { ipsec, problems } = siteFrom(t, { resources: texts.join("\n---\n"), purpose: "cnf1" });
    t.like(problems, [{ code: "ipsec-weak-key" }]);
    t.is(problems.length, 1);
    return ipsec;
  };
  const subnets = ["192.168.1.0/24", "10.10.10.35/32"];
  const selectors = subnets.map((text) => ({ text }));
  const common = { isRouteBased: true, credentials: { sharedKey: "test_key" }, proposals: ["aes-sha1-modp4096"] };
  const [host, site] = [read("host"), read("site")];
  t.like(host.tunnels, [
    {
      ...common,
      remote: "10.10.10.35",
      localId: "host",
      remoteId: "Hub",
      virtualAddresses: ["0.0.0.0"],
      device: "vti_10.10.10.35",
      children: [{ name: "connA", startAction: "start", remote: selectors }],
    },
  ]);
  t.like(site.tunnels, [
    {
      ...common,
      remote: undefined,
      pools: [{ text: "192.168.1.5-192.168.1.6" }],
      children: [{ name: "connB", startAction: "none", local: selectors }],
    },
  ]);
  t.deepEqual(
    [host, site].map(({ flows }) => flows.flatMap(({ destinations }) => destinations)),
    [subnets, ["192.168.1.5/32", "192.168.1.6/32"]],
  );
});
