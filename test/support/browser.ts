import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { until } from "../../deploy/lab/until.ts";

const origin = "http://127.0.0.1:8700";

/** Headless Chromium inside a lab host. `faults` gets script errors, breaches of the policy and foreign requests. */
export async function openPage(t, host, options = {}) {
  const program = (await host.run("sh", "-c", "command -v chromium || command -v chromium-browser")).trim();
  const executablePath = join(host.lab.folder, "chromium");
  writeFileSync(executablePath, `#!/bin/sh\nexec ${host.enter.join(" ")} '${program}' "$@"\n`, { mode: 0o755 });
  const browser = await chromium.launch({
    executablePath,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
  t.teardown(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(`${origin}/`) || faults.push(request.url()));
  await page.goto(origin);
  return { page, faults };
}

export function shows(page, selector, text) {
  return page.locator(selector, { hasText: text }).first().waitFor();
}

export function wire(page, from, to, look) {
  return page.locator(`#wires .${look}[data-from="${from}"][data-to^="${to}"]`).waitFor({ state: "attached" });
}

/** The figure that a plot's legend has for a line. */
export async function plotted(page, plot, label) {
  const entry = page.locator(`#${plot} .u-series`, { has: page.getByText(label, { exact: true }) });
  return Number(await entry.locator(".u-value").textContent());
}

export function fitsItsWidth(page) {
  return until("the page to fit its window", () => page.evaluate("document.documentElement.scrollWidth <= innerWidth"));
}
