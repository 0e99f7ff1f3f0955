// States that are slow to stage for real. test/long/load/page.test.ts checks the figures against real traffic.
import ava from "ava";
import { until } from "../../deploy/lab/until.ts";
import { fitsItsWidth, plotted, shows, wire } from "../support/browser.ts";
import test from "../support/serial.ts";
import { cutOff, putOnBackup, stagedPage, withShops } from "../support/staged-page.ts";

const teardowns = [];
let page, faults, answers, stage;

ava.before(
  async () => ({ page, faults, answers, stage } = await stagedPage({ teardown: (end) => teardowns.unshift(end) })),
);
ava.afterEach((t) => t.deepEqual(faults, []));
ava.after.always(async () => {
  for (const end of teardowns) await end();
});

const headline = () => page.textContent("#verdict strong");
const textOf = (selector) => page.locator(selector).first().innerText();
const goOffline = (wan) => Object.assign(wan, { state: "offline", active: false, reason: "there is no carrier" });

test("the headline leads with what costs traffic", async (t) => {
  const spareDown = ({ wans }) => goOffline(wans[1]);
  const cases = {
    "Standby WAN lte is offline": () => undefined,
    "Site alpha is not connected": ({ gateways }) => cutOff(gateways[0]),
    "Interface net3 is not online": ({ interfaces }) =>
      (interfaces.find(({ name }) => name === "net3").state = "offline"),
    "Site alpha is on its metered backup WAN net2": ({ gateways }) => putOnBackup(gateways[0]),
    "WANs net1, lte are offline, and no other is left": ({ wans, gateways }) => [
      goOffline(wans[0]),
      cutOff(gateways[0]),
    ],
  };
  for (const [wanted, edit] of Object.entries(cases)) {
    await stage((status) => [spareDown(status), edit(status)]);
    t.is(await headline(), wanted);
    t.regex(await textOf("#verdict"), /lte (is|are) offline/, "the lesser fault is still named");
  }
});

test("a WAN that carries a slice is no standby, and a named WAN has one name", async (t) => {
  const problem = {
    code: "path-poor",
    severity: "warning",
    object: "Interface/net2",
    message: "Path 1 by WAN net2 is poor.",
  };
  await stage(({ gateways: [{ paths, peerSite }], problems }) => {
    [paths[0].active, paths[1].active] = [false, true];
    peerSite.wans = [];
    problems.push(problem);
  });
  t.regex(await textOf('[data-key="wan net2"]'), /^lte\s+carries slice red/);
  await wire(page, "site", "wan net2", "carrying");
  const text = await page.textContent("#site");
  t.regex(text, /over lte.*WAN ltePath 1 by WAN lte.*uplink lte.*lte device net2wanonline, active/s);
  t.notRegex(text, /(?<!device )net2/);

  await stage(({ wans, gateways }) => (wans[1].drained = gateways[0].peerSite.wans[1].drained = true));
  t.regex(await textOf("#site-rows .chip.warn"), /^\S+\s+drained$/);
  t.is(await headline(), "WAN lte is drained");
  t.regex(await textOf('[data-key="wan net2"]'), /^lte\s+drained/);
});

test("a standby is not taken for a site that is cut off, and the active gateway says if it has none", async (t) => {
  const ha = { since: new Date().toISOString(), takeovers: 1, addresses: ["net0=10.1.16.1/20"], copiedConnections: 7 };
  const partner = { role: "active", version: "0.4.0", addresses: ["192.168.99.2"], interfaces: ["net0"] };
  await stage((status) => {
    status.ha = { ...ha, role: "standby", standbyReady: true, partner };
    Object.assign(status.gateways[0], { state: "standby", paths: [], peerSite: undefined });
  });
  t.is(await headline(), "This is the standby, and it is ready");
  t.is(await page.locator("#verdict .bad, #boxes .bad, #sites:visible").count(), 0);
  await shows(page, "#tables section", /this onestandby.*the otheractive0\.4\.0192\.168\.99\.2, net0/);
  await stage((status) => (status.ha = { ...ha, role: "active", standbyReady: false, reason: "none is heard" }));
  t.is(await headline(), "There is no standby");
});

test("the round trip is ordinary traffic's, and drops and loss show", async (t) => {
  await stage(({ gateways: [gateway], slices }) => {
    Object.assign(gateway.paths[0], { rttMs: 2, trafficRttMs: 18 });
    slices[0].dropPercent = gateway.dropPercent = 38;
  });
  t.is(await headline(), "38 % of slice red's packets are dropped");
  t.regex(await textOf('[data-key^="gateway"]'), /18\.0 ms.*probes 2\.0 ms.*38 % dropped/s);
  t.regex(await textOf("#site-rows"), /18\.0 ms probes 2\.0 ms/);
  t.deepEqual(
    [await plotted(page, "gateway-latency", "alpha"), await plotted(page, "gateway-latency", "alpha probes")],
    [18, 2],
  );
  t.is(await plotted(page, "loss", "alpha dropped"), 38);

  await stage(({ wans }) => (wans[0].dropPercent = 18));
  t.is(await headline(), "18 % of the packets on WAN net1 are dropped");
  await stage(({ wans }) => (wans[0].tracker.quality = { lossPercent: 18 }));
  t.is(await headline(), "18 % of the probes on WAN net1 are lost");
  t.regex(await textOf('[data-key="wan net1"]'), /18 % lost/);
});

test("every range has time labels, and a legend says of what time its figures are", async (t) => {
  await stage();
  await page.setViewportSize({ width: 320, height: 740 });
  await page.evaluate(`{
    const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
    Object.assign(CanvasRenderingContext2D.prototype, {
      clearRect(...rest) { this.canvas.labels = []; clearRect.apply(this, rest); },
      fillText(text, ...rest) { this.canvas.labels.push(text); fillText.call(this, text, ...rest); },
    });
  }`);
  for (const range of ["5 min", "1 h", "6 h", "24 h", "30 d"]) {
    await page.getByRole("button", { name: range, exact: true }).tap();
    const labels = await page.evaluate('document.querySelector("#wan-latency canvas").labels');
    t.true(labels.filter((label) => /[:a-z]/.test(label)).length >= 2, `${range}: ${labels}`);
  }

  await shows(page, "#wan-latency .moment", /^latest, \d\d:/);
  const latest = await plotted(page, "wan-latency", "net1");
  await page.tap("#wan-latency .u-over");
  await shows(page, "#wan-latency .moment.past", /^earlier, at /);
  t.is(await plotted(page, "wan-latency", "net1"), 40, "the page has opened with the history");
  await shows(page, "#wan-latency .moment", /^latest/);
  t.is(await plotted(page, "wan-latency", "net1"), latest);
});

test("the outages are those of the range and the site, and one can be shown in the plots", async (t) => {
  const outage = (hoursAgo, peer) => ({
    ...{ object: `WorkerSliceGateway/red-${peer}`, name: `red-${peer}`, peer, slice: "red", kind: "down" },
    ...{ start: new Date(Date.now() - hoursAgo * 3_600_000).toISOString(), durationMs: 190_000, failures: 3 },
    ...{ traffic: "lost", cause: "no path is up", effect: "traffic was cut off", before: { rttMs: 12 } },
  });
  await stage((status) => withShops(status, 2), [outage(70, "supermarket-north-1"), outage(8, "supermarket-north-0")]);
  const listed = (count) =>
    until(`${count} outages`, async () => (await page.locator("#outages .length").count()) === count);
  await listed(1);
  t.regex(
    await textOf("#outages"),
    /3 min.*north-0 not connected slice red.*no path is up.*cut off.*3 times.*12\.0 ms/s,
  );
  await page.getByRole("button", { name: "7 d" }).click();
  await listed(2);
  await page.click('[data-site="supermarket-north-0"]');
  await listed(1);
  await page.click("#outages button");
  await shows(page, "#gateway-latency .moment.past", "earlier");

  answers.history = { status: 502, body: "" };
  await page.getByRole("button", { name: "1 h" }).click();
  await shows(page, "#outages", "The history cannot be read");
});

test("250 sites keep their names, come worst first, and can be searched, on a phone too", async (t) => {
  await stage((status) =>
    withShops(status, 250, (shop, index) => ({ 77: cutOff, 200: putOnBackup, 201: putOnBackup })[index]?.(shop)),
  );
  const names = () => page.locator("#site-rows .name").allTextContents();
  t.deepEqual(
    (await names()).slice(0, 4),
    [77, 200, 201, 0].map((index) => `supermarket-north-${index}`),
  );
  t.is(await page.textContent("#site-count"), "1 not connected · 2 on a backup · 247 well");
  t.regex(await textOf("#site-rows"), /10 min ago/);
  for (const width of [1280, 700, 360]) {
    await page.setViewportSize({ width, height: 740 });
    await fitsItsWidth(page);
    const cut = await page.evaluate(`[...document.querySelectorAll(".line strong, #site-rows button")]
      .filter((name) => name.scrollWidth > name.clientWidth || name.getBoundingClientRect().right > innerWidth)
      .map((name) => name.textContent)`);
    t.deepEqual(cut, [], `at ${width} px`);
  }
  t.true(await page.$eval("#sites .scroller", (table) => table.scrollWidth <= table.clientWidth));
  await page.fill("#site-search", "NET1 wan-offline");
  t.deepEqual(await names(), ["supermarket-north-200", "supermarket-north-201"]);
  await page.fill("#site-search", "north-249");
  await shows(page, "#tables section", /^Gateways1 of 250.*red-supermarket-north-249/);
});

test("an answer that is no status never leaves all well", async (t) => {
  await stage();
  const { status } = answers;
  const time = new Date().toISOString();
  const strange = {
    "a login page": { contentType: "text/html", body: "<h1>Sign in</h1>" },
    "another service's JSON": { json: { ok: true } },
    "a status of another shape": { json: { ...status, time, gateways: [{}] } },
    "a cached status": { json: { ...status, time } },
  };
  for (const [what, instead] of Object.entries(strange)) {
    answers.instead = undefined;
    await shows(page, "#verdict", "All is well");
    answers.instead = instead;
    await shows(page, "#verdict .bad", /not the daemon's status.*what it said at/);
    t.notRegex(await page.title(), /well/, what);
    t.is(await page.locator("#site.stale").count(), 1, what);
  }
});
