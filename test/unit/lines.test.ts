import test from "ava";
import { affordsExtraProbes } from "../../cnf/tracking/extra-probes.ts";
import { IfbSupport } from "../../gateway/daemon/ifb-support.ts";
import { ineffectiveAdaptives } from "../../gateway/site/adaptive.ts";
import { describeRate, lineStatuses } from "../../gateway/status/lines.ts";
import { planEntry } from "../../native/converge/comparison.ts";
import { Ledger } from "../../native/converge/ledger.ts";
import { nextState } from "../../tc/adaptive/controller.ts";
import { firstState } from "../../tc/adaptive/state.ts";
import { planDownloadTree } from "../../tc/line.ts";
import { Shaper } from "../../tc/shaper.ts";

const download = planDownloadTree({ device: "net1", ifbNumber: 1, mtu: 1500, downloadKbps: 20_000 }, [], []);

test("a lowered rate with no baseline rises after 5 s, and the status says why", (t) => {
  const limits = { fullKbps: { download: 19_000 }, leastShare: 0.1 };
  let state = { ...firstState, rates: { ...firstState.rates, download: { share: 0.1, carried: 0.1 } } };
  const shares = [0, 4000, 6000].map((atMs) => {
    state = nextState(state, { counts: { atMs, upload: 0, download: 200 * atMs }, delays: [] }, limits);
    return state.rates.download.share;
  });
  t.deepEqual(shares.slice(0, 2), [0.1, 0.1]);
  const wan = { device: "net1", downloadKbps: 20_000, leastPercent: 10 };
  const [line] = lineStatuses([wan], () => ({ queueDevice: "slgdown1", share: shares[2], state }));
  t.true(line.rateKbps > 1900);
  t.regex(describeRate(line), /^The download of net1 is shaped to \d+ of 20000 kbit\/s: no probe .* rising again\.$/);
});

test("extra probes are never web requests, and never keep themselves going", (t) => {
  const tracking = (method, intervalMs) => ({ method, intervalMs, size: 56, targets: ["192.0.2.1", "192.0.2.2"] });
  const affords = (method, kbps) => affordsExtraProbes(tracking(method), 200, kbps);
  t.deepEqual([affords("http", 1e6), affords("https", 1e6), affords("ping", 600)], [false, false, true]);
  const withTrackersKbps = (2 * 2 * 98 * 8) / 200;
  t.false(affords("ping", withTrackersKbps));
  const wan = { device: "net1", enabled: true, leastPercent: 10, uploadKbps: 1000 };
  const problems = (...how) => ineffectiveAdaptives([{ ...wan, tracking: tracking(...how) }]).length;
  t.deepEqual([problems("https", 1000), problems("https", 10_000), problems("ping", 10_000)], [0, 1, 0]);
});

test("trees that the kernel cannot have are left out with a problem, until an audit finds the module", async (t) => {
  const plan = {
    trees: [{ device: "net1" }, download, { device: "slgup0", feed: { hook: "egress", isByRules: true } }],
    egressTables: [{ purpose: "paths" }, { purpose: "ceilings" }],
    problems: [],
  };
  const cases = {
    ifb: "net1 paths download-unshaped ceiling-per-wan",
    ingressFwd: "net1 slgup0 paths ceilings download-unshaped",
    egressFwd: "net1 slgdown1 paths ceiling-per-wan",
  };
  for (const [lacking, expected] of Object.entries(cases)) {
    let isLoaded = false;
    const yes = () => true;
    const support = new IfbSupport({ ifb: yes, ingressFwd: yes, egressFwd: yes, u32: yes, [lacking]: () => isLoaded });
    const afterPass = async (isAudit) => {
      await support.probe(plan.trees, isAudit);
      const { trees, egressTables, problems } = support.narrow(plan);
      return [...trees, ...egressTables, ...problems].map((one) => one.code ?? one.purpose ?? one.device).join(" ");
    };
    t.is(await afterPass(false), expected);
    isLoaded = true;
    t.is(await afterPass(false), expected);
    t.is(await afterPass(true), "net1 slgdown1 slgup0 paths ceilings");
  }
});

test("removing a class whose rate has adapted is no repair, and restoring one is", (t) => {
  const shaper = new Shaper(undefined);
  for (const share of [0.5, 1]) {
    shaper.lines.set("net1", "download", share);
    const changes = shaper.takeRateChanges([download]);
    const [before, after] = changes.find(([one, other]) => one !== other);
    const isRepair = (entry) => {
      const ledger = new Ledger(() => undefined);
      ledger.open([planEntry("queue", before, before)]);
      ledger.restate(changes);
      ledger.openPart([entry]);
      return ledger.isRepair(entry);
    };
    t.false(isRepair(planEntry("queue", undefined, after)));
    t.true(isRepair(planEntry("queue", after, undefined)));
    t.deepEqual(shaper.takeRateChanges([download]), []);
  }
});
