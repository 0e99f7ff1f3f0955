import { rmSync } from "node:fs";
import { join } from "node:path";
import test from "ava";
import { Keyring } from "../../gateway/credentials/keyring.ts";
import { Keyrings, removedKeys } from "../../gateway/credentials/keyrings.ts";
import { KeyChange } from "../../gateway/paths/key-change.ts";
import { oldKeysProblems } from "../../gateway/status/key-problems.ts";
import { readDocuments } from "../support/lab.ts";
import { cli, folderWith } from "../support/offline.ts";

const [hourMs, dayMs] = [3_600_000, 86_400_000];
const keys = (name, revocationId) => ({ ca: name, tlsAuthKey: name, digest: "SHA256", revocationId });
const namesIn = (ring) => ring.stored.sets.map(({ profile }) => profile.ca).join("");
const restarted = (ring) => new Keyring("", ring.newest.profile, ring.stored);

/** A ring that worked with A, and has since been given these. */
function ringAfter(...profiles) {
  const ring = new Keyring("", keys("A"));
  ring.follow(keys("A"), [1, 2], Date.now());
  for (const port of [1, 2]) ring.prove(port);
  for (const profile of profiles) ring.follow(profile, [1, 2], Date.now());
  return ring;
}

/** As a daemon finds the keys that were stored this long ago. */
function aged(stored, ageMs) {
  const earlier = (ms) => (ms === undefined ? undefined : ms - ageMs);
  const sets = stored.sets.map((set) => ({ ...set, supersededMs: earlier(set.supersededMs) }));
  return { ...stored, sets, removedMs: earlier(stored.removedMs) };
}

test("with no deadline old keys stay, as a warning at once and an error after a day", (t) => {
  const after = (ageMs, keepOldMs) => {
    const ring = new Keyring("", keys("B"), aged(ringAfter(keys("B")).stored, ageMs));
    ring.expire(Date.now(), keepOldMs);
    const problems = oldKeysProblems(
      { subject: { object: "gateway" }, peer: "bravo" },
      ring.oldSinceMs,
      { keepOldMs },
      Date.now(),
    );
    return [namesIn(ring), ...problems.map(({ code, severity }) => `${code} ${severity}`)];
  };
  t.deepEqual(after(0), ["BA", "old-keys-in-use warning"]);
  t.deepEqual(after(23 * hourMs), ["BA", "old-keys-in-use warning"]);
  t.deepEqual(after(400 * dayMs), ["BA", "old-keys-in-use error"]);
  t.deepEqual(after(2 * dayMs, 100 * dayMs), ["BA", "old-keys-expiring warning"], "a far deadline hides nothing");
});

test("the keys that last worked are never pushed out, whatever the ports are trying", (t) => {
  for (const ports of [[1, 2], [3]]) {
    let ring = ringAfter();
    for (const name of "BCDEF") {
      ring.follow(keys(name), ports, Date.now());
      for (const port of ports) ring.use(port, ring.newest);
      ring.follow(keys(name), ports, Date.now());
      if (name === "D") ring = restarted(ring);
    }
    t.is(namesIn(ring).length, 3);
    t.regex(namesIn(ring), /^F.A$/);
  }
});

test("with a stock peer, old keys go only after a day in which the new alone have worked", (t) => {
  const ring = ringAfter(keys("B"));
  const change = new KeyChange(ring);
  let nowMs = 0;
  const run = (hours, upWith) => {
    for (const endMs = nowMs + hours * hourMs; nowMs < endMs; nowMs += 60_000) {
      for (const [port, set] of Object.entries(upWith)) ring.use(Number(port), set);
      const paths = [1, 2].map((port) => ({ port, isUp: port in upWith }));
      change.review(nowMs, { role: "Client", paths });
    }
    return namesIn(ring);
  };
  const [fresh, old] = [ring.newest, ring.older[0]];
  t.is(run(72, { 1: old, 2: fresh }), "BA", "a rotation that has stalled halfway");
  t.is(run(1, { 2: fresh }), "BA");
  t.is(run(72, {}), "BA", "an outage");
  t.is(run(22, { 2: fresh }), "BA");
  t.is(run(2, { 2: fresh }), "B");
});

test("each new mark ends all earlier keys, and one that is carried on ends none", (t) => {
  t.is(namesIn(ringAfter(keys("B"), keys("C", "x"))), "C");
  t.is(namesIn(ringAfter(keys("B"), keys("B", "x"))), "B", "on the Secret that is there");
  t.is(namesIn(ringAfter(keys("B", "x"), keys("C", "y"))), "C");
  t.is(namesIn(ringAfter(keys("B", "x"), keys("C"), keys("C", "x"))), "C", "on a Secret that was made again");
  const ring = restarted(ringAfter(keys("B", "x")));
  ring.follow(keys("C", "x"), [1, 2], Date.now());
  t.is(namesIn(ring), "CB");
});

test("a removed gateway's keys return only with the same Secret, and only in time", (t) => {
  const returning = (profile, ageMs = 0) => {
    const rings = new Keyrings(new Map([["gateway", ringAfter(keys("B")).stored]]));
    rings.expire(new Set(), Date.now());
    const later = new Keyrings(new Map([["gateway", aged(rings.stored.get("gateway"), ageMs)]]));
    later.expire(new Set(["gateway"]), Date.now());
    later.open("gateway", "", profile).follow(profile, [1, 2], Date.now());
    t.is(later.stored.get("gateway").removedMs, undefined);
    return namesIn({ stored: later.stored.get("gateway") });
  };
  t.is(returning(keys("B"), 6 * dayMs), "BA");
  t.is(returning(keys("B"), 8 * dayMs), "B");
  t.deepEqual(
    [keys("C"), keys("A"), keys("B", "x")].map((profile) => returning(profile)),
    ["C", "A", "B"],
  );
});

test("of too many removed gateways, those that went first are forgotten", (t) => {
  const stored = { ...ringAfter().stored, removedMs: Date.now() };
  const count = removedKeys.mostGateways + 2;
  const rings = new Keyrings(new Map(Array.from({ length: count }, (_, age) => [`${age}`, aged(stored, age)])));
  rings.expire(new Set(), Date.now());
  t.deepEqual([rings.stored.size, rings.stored.has("0"), rings.stored.has(`${count - 2}`)], [count - 2, true, false]);
});

test("pair --revoke needs --force, and its mark is carried on until the next", (t) => {
  const out = folderWith(t);
  const pair = (...more) =>
    cli(["pair", "--slice", "red", "--site", "alpha=192.0.2.2", "--site", "bravo", "--out", out, ...more]);
  const marksAfter = (...flags) => {
    t.is(pair(...flags).status, 0);
    const secrets = ["alpha", "bravo"].flatMap((site) => readDocuments(join(out, site, "red.secrets.yaml")));
    return [...new Set(secrets.map(({ metadata }) => metadata.annotations?.["slicegate/revoked-at"]))];
  };
  const refused = pair("--revoke");
  t.is(refused.status, 2);
  t.regex(refused.stderr, /--revoke .* Add --force/);
  t.deepEqual(marksAfter(), [undefined]);
  const marks = marksAfter("--force", "--revoke");
  t.regex(marks.join(), /^2[\d-]+T[\d:.]+Z$/);
  rmSync(join(out, "bravo"), { recursive: true });
  t.deepEqual(marksAfter("--force"), marks, "also where a site's folder has been taken away");
  t.notDeepEqual(marksAfter("--force", "--revoke"), marks);
});
