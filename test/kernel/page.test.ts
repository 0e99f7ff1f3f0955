import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { keepTrafficFlowing } from "../../deploy/demo/steps.ts";
import { slicegate } from "../../deploy/lab/cli.ts";
import { until } from "../../deploy/lab/until.ts";
import { fitsItsWidth, openPage, plotted, shows, wire } from "../support/browser.ts";
import { oneSite, readDocuments, twoSites, writeDocuments } from "../support/lab.ts";
import { addSettings, untilSettled } from "../support/paths.ts";
import { request } from "../support/requests.ts";
import test from "../support/serial.ts";
import { qosFlags } from "../support/slices.ts";

/** Copies of the site's gateway, which have no Secret. */
function addGateways(site, names) {
  const gateway = readDocuments(join(site.files.resources, "red.yaml")).find(
    ({ kind }) => kind === "WorkerSliceGateway",
  );
  const copies = names.map((name) => ({
    ...gateway,
    metadata: { ...gateway.metadata, name },
    spec: {
      ...gateway.spec,
      gatewayCredentials: { secretName: "absent" },
      remoteGatewayConfig: { ...gateway.spec.remoteGatewayConfig, clusterName: name },
    },
  }));
  writeDocuments(join(site.files.resources, "more.yaml"), copies);
}

test("the page follows a failover, keeps names as text, and says when the daemon is gone", async (t) => {
  const sites = await twoSites(t, qosFlags(2000, 1000));
  const { bravo } = sites;
  const { page, faults } = await openPage(t, bravo.pod);
  await untilSettled([bravo]);
  await shows(page, "#verdict", "All is well");
  await wire(page, "wan net1", "gateway", "carrying");
  await wire(page, "wan net2", "gateway", "standby");
  await keepTrafficFlowing(sites);
  const isAtCeiling = async (wan) => Math.abs((await plotted(page, "rate", `${wan} out`)) - 2) < 0.3;
  await until("the rate on net1 to be plotted", () => isAtCeiling("net1"));
  t.deepEqual([await plotted(page, "rate", "guarantee"), await plotted(page, "rate", "ceiling")], [1, 2]);
  await until("a round trip to be plotted", async () => (await plotted(page, "gateway-latency", "alpha")) > 0);

  await bravo.wan("net1").dropSilently();
  await shows(page, "#verdict", /WAN net1 is offline; traffic takes net2.*203\.0\.113\.1 did not answer/);
  await wire(page, "site", "wan net1", "broken");
  await wire(page, "wan net2", "gateway", "carrying");
  await shows(page, "#problems", "wan-offline");
  await shows(page, "#events", "wan net1 is offline");
  await until("the rate on net2 to be plotted", () => isAtCeiling("net2"));
  await shows(page, "#outages", /ongoing.*WAN net1 offline.*did not answer.*moved to net2/);
  await page.click("#sample");
  await shows(page, "#flow-rows", new RegExp(`Slice red.*${bravo.app.address}.*5301/tcp`));
  await bravo.wan("net1").restore();

  const expose = [{ name: "web.shop", port: 80, to: `${bravo.node.address}:8080` }];
  addSettings(bravo, { slices: { red: { expose, aliases: ["shop.internal"] } }, dns: { interfaces: ["net0"] } });
  await shows(page, "#tables section", /^Namespaces.*any pod.*shop\.internal/);
  await shows(page, "#tables section", /^Services.*web\.shop.*80\/TCP.*bravo/);
  await shows(page, "#tables section", new RegExp(`^DNS.*net0${bravo.addresses.slice}53`));

  const hostile = `<img src=x onerror="document.title='owned'"></script><b>\u2028${"long".repeat(40)}`;
  addGateways(bravo, [hostile, ...Array.from({ length: 22 }, (_, index) => `shop-${index}`)]);
  for (const part of ["#boxes", "#problems", "#sites", "#events", "#tables"])
    await shows(page, part, "<img src=x onerror=");
  t.true((await page.textContent("#boxes")).includes(hostile));
  t.is(await page.locator("img, b").count(), 0);
  t.is(await page.locator('.box[data-key^="gateway"] .line').count(), 24);
  await shows(page, '.box[data-key^="gateway"]:last-child', /^alpha/);
  await fitsItsWidth(page);
  await page.setViewportSize({ width: 360, height: 740 });
  await fitsItsWidth(page);

  await bravo.daemon.stop();
  await shows(page, "#verdict", /The daemon does not answer.*what it said at/);
  t.is(await page.locator("#site.stale").count(), 1);
  addGateways(bravo, ["after-the-restart"]);
  await bravo.start();
  await shows(page, "#events", "gateway after-the-restart is");
  t.is(await page.locator("#site.stale").count(), 0);
  await page.reload();
  await shows(page, "#outages", /slicegate stopped.*WAN net1 offline/);
  t.deepEqual(faults, []);
});

test("the page asks for the token, and works with no WAN and no slice, in light and dark", async (t) => {
  const { lab, site } = await oneSite(t, { wans: 0 });
  const tokenFile = join(lab.folder, "token");
  writeFileSync(tokenFile, "a-test-token\n");
  const daemon = site.pod.start(
    slicegate("run", ...site.inputFlags, "--state-dir", site.files.state, "--token-file", tokenFile),
  );
  await daemon.prints(/"started"/);
  const { head, body } = await request(site.pod, "http://127.0.0.1:8700/");
  t.regex(head, /content-security-policy: default-src 'none'; script-src 'sha256-[^' ]+'; style-src 'sha256-/);
  t.false(body.includes(site.addresses.lan));

  const { page, faults } = await openPage(t, site.pod);
  const signIn = async (token) => {
    await page.fill("#token", token);
    await page.press("#token", "Enter");
  };
  await shows(page, "#verdict", "wants its token");
  t.false(await page.isVisible("#site"));
  await signIn("another-token");
  await shows(page, "#verdict", "refuses this token");
  await signIn("a-test-token");
  await shows(page, "#events", "lan net3 is online");
  await page.reload();
  await shows(page, "#verdict", "No WAN, no gateway");
  await shows(page, "#boxes", /eth0default route.*No slice has a gateway here/);
  t.deepEqual(await page.locator("#rate-subject option").allTextContents(), ["uplink eth0"]);
  t.false(await page.isVisible("#wan-latency"));
  t.is(page.url(), "http://127.0.0.1:8700/");

  await site.lan.host.ip("link set eth0 down");
  await shows(page, "#verdict", /Interface net3 is not online.*no carrier/);

  const brightness = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return Number(/\d+/.exec(await page.evaluate("getComputedStyle(document.body).backgroundColor")));
  };
  t.true((await brightness("light")) > 200 && (await brightness("dark")) < 50);

  // A daemon that hangs refuses no connection.
  daemon.signal("SIGSTOP");
  await shows(page, "#verdict", "The daemon does not answer");
  daemon.signal("SIGCONT");
  await shows(page, "#verdict", "No WAN, no gateway");
  t.deepEqual(faults, []);
});
