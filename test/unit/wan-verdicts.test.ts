import { Departures } from "../../cnf/routing/departures.ts";
import { activeMembers } from "../../cnf/routing/policy.ts";
import { withRules } from "../../cnf/routing/with-rules.ts";
import { Beyond } from "../../cnf/tracking/beyond.ts";
import { Damping } from "../../cnf/tracking/damping.ts";
import { answersIp, unknownRouter } from "../../cnf/tracking/next-hop.ts";
import { completeTracking } from "../../cnf/tracking/options.ts";
import { LinkRecord } from "../../cnf/tracking/record.ts";
import { TrafficMeter } from "../../cnf/tracking/traffic.ts";
import { defaultClaim } from "../../native/net/claim.ts";
import { cli, folderWith } from "../support/offline.ts";
import test from "../support/serial.ts";

const thresholds = { failure: { lossPercent: 2 }, recovery: { lossPercent: 1 } };

/** Plays rounds 200 ms apart: `.` is answered, `l` has a late answer, `x` nothing, `a` and `f` only traffic's signs. */
function link(options = {}, implicit = false) {
  const tracking = completeTracking({ targets: ["a"], ...options }, implicit);
  let [nowMs, sign] = [0, undefined];
  const record = new LinkRecord(true, () => undefined, { ask: () => sign, rest: () => undefined });
  record.judgeBy([thresholds]);
  const play = (rounds) => {
    const seen = new Set();
    for (const round of rounds) {
      sign = { a: "answered", f: "flowing" }[round];
      record.addRound([[round === "." ? 20 : undefined]], tracking, new Set(round === "l" ? [0] : []), (nowMs += 200));
      seen.add(record.absence ?? (record.score.online ? "online" : "offline"));
    }
    return [...seen];
  };
  return { record, play };
}

test("a silence is suspected after three rounds, and confirmed after 5 s", (t) => {
  const { play } = link();
  t.deepEqual([play("..xx"), play("x".repeat(23)), play("x")], [["online"], ["suspected"], ["confirmed"]]);
});

test("an hour of stalls is never an outage, even with no time to come back between them", (t) => {
  t.false(link().play("xxxxxxxx.......".repeat(1200)).includes("confirmed"));
});

test("late answers keep a link online, unless a timeout was set and no traffic is answered either", (t) => {
  t.deepEqual(link().play("xxl".repeat(100)), ["online"]);
  t.deepEqual(link({ timeoutMs: 100 }).play("lll"), ["online", "suspected"]);
});

test("traffic stands in for a chosen target for 3 s, and for a next hop for ever", (t) => {
  const chosen = link();
  t.deepEqual([chosen.play("a".repeat(17)), chosen.play("a".repeat(100))], [["online"], ["suspected"]]);
  t.deepEqual(link({}, true).play("a".repeat(100) + "f".repeat(100)), ["online"]);
  t.deepEqual(link({}, true).play("fffx"), ["online", "suspected"]);
});

test("traffic that is answered less than 5 s apart keeps a silence of the targets from being confirmed", (t) => {
  const { play } = link();
  t.deepEqual(play(`${"x".repeat(23)}a`.repeat(50)), ["online", "suspected"]);
  t.deepEqual([play("x".repeat(25)), play("x")], [["suspected"], ["confirmed"]]);
});

test("neither an outage nor one burst of loss makes a link poor for long enough to flush", (t) => {
  const { record, play } = link();
  play(`..${"x".repeat(8)}${".".repeat(50)}`);
  t.is(record.faultBy(thresholds), undefined);
  play(`xx.x.x${".".repeat(60)}`);
  t.deepEqual([record.faultBy(thresholds), record.staysPoorBy(thresholds)], ["lossPercent reached 2", false]);
  play("x....".repeat(3));
  t.true(record.staysPoorBy(thresholds));
});

test("a steady download is a sign of life, and retransmissions and a one-way stream are not", (t) => {
  const signs = (key, ...steps) => {
    const [meter, counts] = [new TrafficMeter(), { requests: 0, answers: 0, youngReplies: 0, streamBytes: 0 }];
    return [0, ...steps].map((step) => meter.read({ ...Object.assign(counts, { [key]: counts[key] + step }) })).at(-1);
  };
  t.deepEqual(
    [signs("streamBytes", 9000, 9000), signs("streamBytes", 9000, 1500), signs("streamBytes", 0, 9000)],
    ["flowing", undefined, undefined],
  );
  t.deepEqual([signs("youngReplies", 40, 40), signs("answers", 1)], [undefined, "answered"]);
});

test("the hold doubles with each flap up to a minute, and a steady minute ends that", (t) => {
  const damping = new Damping(true);
  let nowMs = 0;
  const holdAfter = (workedMs) => {
    damping.observe(false, (nowMs += workedMs), 4000);
    damping.observe(true, (nowMs += 1500), 4000);
    return damping.holdMs / 1000;
  };
  t.deepEqual([...Array(7).fill(13_500), 121_000].map(holdAfter), [0, 4, 8, 16, 32, 60, 60, 0]);
});

test("a WAN that only unanswered connections speak against is tried again, later each time", (t) => {
  const beyond = new Beyond();
  const seen = { isAnswered: false, isUnverified: true, pathsAreElsewhere: false, hasLostPath: false };
  const changes = [];
  for (let nowMs = 0; nowMs < 120_000; nowMs += 500) {
    const { fault } = beyond;
    beyond.review({ ...seen, requests: fault ? 0 : 1 }, nowMs, 5000);
    if (beyond.fault !== fault) changes.push(nowMs / 1000);
  }
  t.deepEqual([changes, beyond.absence], [[3, 33, 36.5, 96.5, 100], "suspected"]);
  beyond.review({ ...seen, requests: 0, isAnswered: true }, 120_000, 5000);
  t.is(beyond.fault, undefined);
});

test("a router handles IP until a probe has waited 2 s for it, however slow the pace", (t) => {
  const at = (awaitedSinceMs) => answersIp({ awaitedSinceMs }, 10_000);
  t.deepEqual([answersIp(unknownRouter(), 0), at(undefined), at(9000), at(8000)], [false, true, true, false]);
});

test("a WAN that left while only ARP was answered returns once its router has answered for 3 s", (t) => {
  const beyond = new Beyond();
  let nowMs = 0;
  const isOutAfter = (seconds, seen) => {
    for (let step = 0; step < 2 * seconds; step++) beyond.review({ requests: 0, ...seen }, (nowMs += 500), 5000);
    return beyond.fault !== undefined;
  };
  t.true(isOutAfter(4, { isUnverified: true, requests: 1 }));
  t.deepEqual(
    [isOutAfter(2), isOutAfter(1, { isUnverified: true }), isOutAfter(2), isOutAfter(1)],
    [true, true, true, false],
  );
});

const states = {
  proven: { online: true, provenForMs: 5000 },
  presumed: { online: true },
  stored: {},
  held: { isHeld: true, provenForMs: 5000 },
  stalled: { absence: "suspected" },
  away: { absence: "confirmed" },
  unplugged: { usable: false },
  poor: { online: true, provenForMs: 5000, faultBy: (limits) => limits && "loss" },
  staysPoor: { online: true, provenForMs: 5000, faultBy: (limits) => limits && "loss", staysPoorBy: Boolean },
};
const wans = [1, 2].map((number) => ({
  number,
  device: `net${number}`,
  family: 4,
  enabled: true,
  tracking: completeTracking({ targets: ["a"] }),
}));
const members = wans.map((wan) => ({ wan, metric: wan.number, weight: 1 }));
const policy = { name: "voice", members, lastResort: "unreachable", thresholds, failbackNumber: 1 };
const multiWan = withRules({ wans, exits: [], defaultPolicy: { members, isDefault: true }, policies: [policy] }, [
  { match: {}, target: policy },
]);

function healthOf(step) {
  const usual = { usable: true, online: false, faultBy: () => undefined, staysPoorBy: () => false };
  return ({ number }) => ({ ...usual, ...states[step.split(" ")[number - 1]] });
}

/** Each step names the two WANs' states. Gives what is flushed beyond UDP and ping, from the daemon's start. */
function flushed(...steps) {
  const departures = new Departures();
  return steps.flatMap((step) => {
    const situation = { multiWan, claim: defaultClaim, health: healthOf(step) };
    departures.follow(situation);
    const due = departures.due(situation);
    for (const departure of due) departures.done(departure);
    return due.flatMap(({ place, extent }) =>
      extent === "datagrams" ? [] : `${place.kind} ${place.wan.device} ${extent}`,
    );
  });
}

test("connections end only with the carrier, or on a confirmed absence while another WAN is proven", (t) => {
  t.deepEqual(flushed("stored proven", "stalled proven", "away presumed", "away away", "unplugged unplugged"), []);
  t.deepEqual(flushed("away proven", "away proven"), ["wan net1 outbound"]);
  t.deepEqual(flushed("unplugged presumed"), ["wan net1 all"]);
});

test("failback follows an outage or lasting poor quality, and neither a stall, a flap nor a burst", (t) => {
  t.deepEqual(flushed("stalled proven", "held proven", "proven proven", "poor proven", "proven proven"), []);
  t.deepEqual(flushed("stalled proven", "away proven", "presumed proven"), ["wan net1 outbound"]);
  t.deepEqual(flushed("stalled proven", "away proven", "proven proven").at(-1), "failback net2 outbound");
  t.deepEqual(flushed("poor proven", "staysPoor proven", "proven proven"), [
    "failback net1 outbound",
    "failback net2 outbound",
  ]);
});

test("a WAN that is held after a flap is used when no other is left", (t) => {
  const used = (step) => activeMembers(multiWan, policy, 4, healthOf(step)).map(({ wan }) => wan.device);
  t.deepEqual([used("held proven"), used("held away"), used("away held")], [["net2"], ["net1"], ["net2"]]);
});

test("check reports a policy in use whose files leave it no WAN, and no policy that may have one", (t) => {
  const reported = (wans, members) => {
    const policies = { used: { members }, unused: { members: [] } };
    const settings = JSON.stringify({ wans, policies, rules: [{ protocol: "tcp", policy: "used" }] });
    const folder = folderWith(t, { "settings.yaml": settings });
    const { status, stdout } = cli(["check", "--json", "--config", `${folder}/settings.yaml`]);
    return [
      status,
      ...JSON.parse(stdout).problems.flatMap(({ code, object }) => (code === "policy-without-wan" ? object : [])),
    ];
  };
  const off = { enabled: false };
  t.deepEqual(reported({ net1: off, net2: {} }, [{ wan: "net1" }]), [1, "Policy/used"]);
  t.deepEqual(reported({ net1: off }, [{ wan: "net1" }]), [1, "Policy/(by metric)", "Policy/used"]);
  // Only the running host shows whether net2 has an address and a next hop in that family.
  t.deepEqual(reported({ net1: off, net2: {} }, [{ wan: "net1" }, { wan: "net2", family: "ipv6" }]), [0]);
});
