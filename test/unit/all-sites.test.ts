import test from "ava";
import { catalogue } from "../../gateway/api/metrics/catalogue.ts";
import { siteTable } from "../../gateway/cli/sites.ts";
import { plain } from "../../gateway/cli/terminal.ts";
import { HealthTeller } from "../../gateway/daemon/health-teller.ts";
import { PeerWanWatch } from "../../gateway/paths/peer-wan.ts";
import { healthLimits, healthTopic } from "../../gateway/peers/health-topic.ts";
import { Inbox } from "../../gateway/peers/inbox.ts";
import { Outbox } from "../../gateway/peers/outbox.ts";
import { peerSiteStatus } from "../../gateway/status/peer-site.ts";
import { siteList } from "../../gateway/status/site-list.ts";
import { problem, problemCodes } from "../../native/errors/problem.ts";
import { limits } from "../../native/parsing/limits.ts";
import { networkWith } from "../support/offline.ts";

const wan = (name, metric, more) => ({ name, device: name, family: 4, enabled: true, metered: false, metric, ...more });
const slice = (name) => ({ name, subject: { object: `WorkerSliceConfig/${name}`, namespace: "demo" } });
const gateway = (name, of) => ({ slice: of, subject: { object: `WorkerSliceGateway/${name}`, namespace: "demo" } });

/** A site with the slices red and blue. `tell` gives it a status, and returns what each slice's peers then read. */
function tellingSite({ wans = [wan("fibre", 1), wan("lte", 2, { metered: true })], ...more } = {}) {
  const outboxes = { red: new Outbox(), blue: new Outbox() };
  const hurried = [];
  const teller = new HealthTeller({
    tell: (name, topic, key, value) => outboxes[name].set(topic.name, key, value),
    hurry: (name) => hurried.push(name),
  });
  const gateways = [gateway("to-cloud", "red"), gateway("to-bank", "blue"), gateway("to-lab", "blue")];
  const state = {
    shown: { multiWan: { wans }, slices: ["red", "blue"].map(slice), gateways, untoldSlices: [], ...more },
    network: networkWith({ lte: ["192.0.2.2/29"] }),
    inputs: { settings: { origin: { object: "File/settings.yaml" } } },
  };
  const tell = (problems, states = wans.map(() => ({ state: "online", active: true }))) => {
    teller.tell({ wans: states, problems }, state);
    const read = (outbox) => heardFrom(outbox.read({ topics: [healthTopic.name] }).records[0][2]);
    return { red: read(outboxes.red), blue: read(outboxes.blue) };
  };
  return { tell, outboxes, hurried };
}

function heardFrom(text) {
  const inbox = new Inbox([healthTopic]);
  inbox.take({ cursor: { epoch: 1, revision: 1 }, hasMore: false, records: [[healthTopic.name, "", text]] });
  return inbox.records(healthTopic).get("");
}

const codesOf = ({ problems }) => problems.map(({ code }) => code);
const everyProblemOf = (subject) => Object.keys(problemCodes).map((code) => problem(code, subject, "bank 10.9.8.7"));

test("a peer is told nothing of other slices or other peers, whatever their problems", (t) => {
  const { tell } = tellingSite();
  const subjects = [
    slice("blue").subject,
    gateway("to-bank").subject,
    { object: "File/blue.yaml" },
    { object: "Interface/blue0" },
  ];
  const told = tell(subjects.flatMap(everyProblemOf));
  t.notRegex(JSON.stringify(told), /blue0|blue\.|bank|10\.9\./);

  const { red, blue } = tell([
    problem("slice-unattached", slice("blue").subject, "blue"),
    problem("secret-invalid", gateway("to-bank").subject, "bank"),
    problem("syntax-invalid", { object: "File/blue.yaml" }, "blue"),
    problem("device-missing", { object: "Interface/blue0" }, "blue"),
    problem("translation-refused", { object: "File/settings.yaml" }, "slices.blue.expose"),
    problem("certificate-expiring", gateway("to-cloud").subject, "red"),
    problem("key-unknown", { object: "File/settings.yaml" }, "both"),
    problem("conntrack-full", { object: "Kernel" }, "both"),
  ]);
  t.deepEqual(codesOf(red), ["key-unknown", "certificate-expiring", "conntrack-full"]);
  t.deepEqual(codesOf(blue), ["key-unknown", "conntrack-full", "slice-unattached"]);
  t.deepEqual(tellingSite({ untoldSlices: ["blue"] }).tell([]).blue, { declined: true });
});

test("new figures, messages and other peers' outages are no news, and only a WAN's change is hurried", (t) => {
  const { tell, outboxes, hurried } = tellingSite();
  const near = (message) => problem("wan-near-budget", { object: "Interface/lte" }, message);
  tell([near("81 %")]);
  hurried.length = 0;
  const before = outboxes.blue.revision;
  tell([problem("gateway-down", gateway("to-lab").subject, "down"), near("82 %")]);
  t.is(outboxes.blue.revision, before);
  tell([]);
  t.deepEqual([outboxes.blue.revision, hurried], [before + 1, []]);
  const { red } = tell(
    [],
    [
      { state: "offline", reason: "10.9.8.7 did not answer" },
      { state: "online", active: true },
    ],
  );
  t.deepEqual(hurried, ["red", "blue"]);
  t.like(red.wans, [
    { name: "fibre", state: "offline", reason: "the device is missing", backup: false },
    { name: "lte", active: true, metered: true, backup: true },
  ]);
});

test("the largest site's record fits the channel, and its peer takes it", (t) => {
  const wans = Array.from({ length: limits.wans }, (_, index) => wan(`${index}${'"'.repeat(100)}`, index + 1));
  const problems = wans.flatMap(({ device }) => everyProblemOf({ object: `Interface/${device}` }));
  const { red } = tellingSite({ wans }).tell(
    problems,
    wans.map(() => ({ state: "offline", drained: true, usage: { budget: { state: "over" } } })),
  );
  t.deepEqual(
    [red.wans.length, red.problems.length, red.problems[0].severity],
    [limits.wans, healthLimits.problems, "error"],
  );
});

const toldWan = (name, place, more) => ({
  name,
  place,
  state: "online",
  active: place === 0,
  metered: false,
  backup: place > 0,
  ...more,
});
const well = { wans: [toldWan("fibre", 0), toldWan("lte", 1, { metered: true })], problems: [] };
const probed = (place, isMetered = false) => ({
  peerKind: "slicegate",
  peerHasChannel: true,
  peerHeardMs: 1000,
  peerWan: { place, isMetered, isUnexplained: place > 0 },
});

function gatewayTo(peer, heard, state, more) {
  const paths = [{ state: state.peerWan ? "up" : "down", active: true }];
  const peerSite = peerSiteStatus(heard, state, 1000);
  return { name: `to-${peer}`, peer, slice: "red", state: paths[0].state, paths, peerSite, ...more };
}

test("what a peer tells is bounded, and stays text on a terminal and in the metrics", (t) => {
  const refused = [
    { ...well, wans: Array.from({ length: limits.wans + 1 }, (_, index) => toldWan(`w${index}`, 0)) },
    { ...well, wans: [toldWan("x".repeat(41), 0)] },
    { ...well, wans: [toldWan("twin\n", 0), toldWan("twin\t", 1)] },
    { ...well, problems: [{ code: "\x1b[2J", severity: "error", count: 1 }] },
    { ...well, problems: Array(33).fill({ code: "a", severity: "error", count: 1 }) },
  ];
  for (const record of refused) t.is(heardFrom(JSON.stringify(record)), undefined);

  const name = '\x1b]0;x\x07\u202e\u009b"}\n';
  const problems = [{ code: "of-a-later-release", severity: "error", wan: name, count: 2, message: "ignored" }];
  const health = heardFrom(JSON.stringify({ wans: [toldWan(name, 0)], problems }));
  const gateways = [gatewayTo("shop", { health }, probed(0))];
  const samples = catalogue
    .filter((one) => one.name.startsWith("slicegate_peer"))
    .flatMap((one) => one.samples({ gateways }));
  t.deepEqual([...new Set(samples.flatMap(({ labels }) => labels.wan ?? []))], [' ]0;x   "} ']);
  t.regex(
    siteTable(siteList(gateways), plain),
    /^[^\p{C}]+\nshop +has an error [^\p{C}]+of-a-later-release \( \]0;x {3}"\} \) ×2[^\p{C}]+$/u,
  );
  t.notRegex(JSON.stringify(gateways), /ignored/);
});

test("each kind of peer shows as what it is, worst first", (t) => {
  const site = { version: "0.4.0", hasHealth: true };
  const failing = { ...well, problems: [{ code: "kernel-refused", severity: "error", count: 1 }] };
  const sites = siteList([
    gatewayTo("shop10", { site, health: well }, probed(0)),
    gatewayTo("shop9", { site, health: well }, probed(0)),
    gatewayTo("private", { site, health: { declined: true } }, probed(1, true)),
    gatewayTo("old", { site: { version: "0.3.0" } }, probed(0)),
    gatewayTo("oldest", {}, { ...probed(1, true), peerHasChannel: false }),
    gatewayTo("stock", {}, { ...probed(0), peerKind: "stock" }),
    gatewayTo("new", { site }, probed(0)),
    gatewayTo("unread", { site, health: well, behindSinceMs: -99_000 }, probed(0)),
    gatewayTo("blocked", { site, health: well }, probed(0)),
    gatewayTo("blocked", { site, health: well }, probed(1, true), { slice: "blue" }),
    gatewayTo("failing", { site, health: failing }, probed(0)),
    gatewayTo("gone", { site, health: well, behindSinceMs: -5000 }, { peerKind: "slicegate", peerHeardMs: -6000 }),
    gatewayTo("unwanted", {}, {}, { state: "disabled" }),
  ]);
  t.deepEqual(
    sites.map(({ name, condition, report, activeWan = "-", ageMs = "-" }) =>
      [name, condition, report, activeWan, ageMs].join(" "),
    ),
    [
      "gone down told fibre 7000",
      "failing error told fibre 0",
      "blocked backup told lte 0",
      "oldest backup older - -",
      "new unknown none - -",
      "old unknown older - -",
      "private unknown declined - 0",
      "stock unknown upstream - -",
      "unread unknown told fibre 100000",
      "shop9 ok told fibre 0",
      "shop10 ok told fibre 0",
    ],
  );
  t.like(sites[2], { slices: ["red", "blue"], summary: "on its metered backup WAN lte" });
});

/** Plays steps of [seconds, the peer's place, our WANs that are online, a path is returning], with the peer well. */
function onBackupAfter(steps, health = well) {
  const watch = new PeerWanWatch();
  const all = [1, 2].map((number) => ({ number, cost: number - 1, isOverBudget: false }));
  return steps.map(([seconds, place, online, isReturning = false]) => {
    const carrying = [{ ownPlace: online[0] - 1, atPeer: { cost: place, metered: place > 0 } }];
    const peerWan = watch.review(carrying, { all, online }, isReturning, seconds * 1000);
    return peerSiteStatus({ health }, { ...probed(place), peerWan }, 1000).onBackup;
  });
}

test("a peer is on its backup for a cause at its end or on the way to it, and never for a WAN of ours", (t) => {
  const [both, withoutFirst, withoutSpare] = [[1, 2], [2], [1]];
  const ourOutage = [
    [0, 1, both],
    [5, 1, withoutFirst],
    [600, 1, withoutFirst],
    [601, 1, both],
    [605, 1, both, true],
    [664, 1, both, true],
    [665, 0, both],
  ];
  t.deepEqual(onBackupAfter(ourOutage), Array(7).fill(false));

  const blockedWay = [
    [0, 1, withoutSpare],
    [29, 1, withoutSpare],
    [30, 1, withoutSpare],
    [90, 1, withoutSpare, true],
    [93, 0, withoutSpare],
  ];
  t.deepEqual(onBackupAfter(blockedWay), [false, false, true, true, false]);

  for (const fault of [{ state: "offline" }, { drained: true }, { overBudget: true }]) {
    const health = { ...well, wans: [toldWan("fibre", 0, fault), well.wans[1]] };
    t.deepEqual(onBackupAfter([[0, 1, withoutFirst]], health), [true]);
  }
});

test("a peer's WAN that is drained or over its budget is not shown as online", (t) => {
  const spare = { state: "online", active: true };
  const shown = (first) => {
    const { red: health } = tellingSite().tell([], [first, spare]);
    return siteTable(siteList([gatewayTo("shop", { health }, probed(1, true))]), plain)
      .split(/ {2,}/)
      .at(-4);
  };
  t.is(shown({ state: "online", drained: false }), "fibre online");
  t.is(shown({ state: "online", drained: true }), "fibre drained");
  t.is(shown({ state: "offline", drained: true }), "fibre offline and drained");
  t.is(shown({ state: "online", usage: { budget: { state: "over" } } }), "fibre over budget");
});
