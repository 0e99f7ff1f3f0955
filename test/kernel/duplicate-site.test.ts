import { cpSync } from "node:fs";
import { Site } from "../../deploy/lab/site.ts";
import { hasProblem, twoSites } from "../support/lab.ts";
import test from "../support/serial.ts";

test("a copy of a site is a problem at its peer and at both copies", async (t) => {
  const { internet, alpha, bravo } = await twoSites(t);
  const copy = await Site.build(internet, "copy", 2);
  await copy.pod.ip("address flush dev net0", `address add ${bravo.addresses.slice}/20 dev net0`);
  cpSync(bravo.files.resources, copy.files.resources, { recursive: true });
  await copy.start(["--cluster", "bravo"]);
  for (const [site, finding] of [
    [alpha, /^Two daemons run as bravo/],
    [bravo, /^Another daemon runs with this gateway's Secret/],
    [copy, /^Another daemon runs with this gateway's Secret/],
  ]) {
    const { problems } = await site.until("there are twins", hasProblem("identity-duplicate"), 60_000);
    const { message } = problems.find(({ code }) => code === "identity-duplicate");
    t.regex(message, finding);
    t.regex(message, /stop it .* pair --renew SITE --revoke/);
  }
});
