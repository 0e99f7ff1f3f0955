import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { writeWhole } from "../../deploy/lab/site.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { udpFlow } from "../support/flows.ts";
import { keysOf, newKeys, storedKeySets, untilKeysChanged, untilStoredKeySets } from "../support/keys.ts";
import { afterPass, editResources, hasProblem, tunnelsOf, twoSites } from "../support/lab.ts";
import test, { testOnce } from "../support/serial.ts";

const isLockedOut = (status) => keysOf(status) === "down newest,down newest" && !status.gateways[0].oldKeysUntil;

test("revoking ends a connected site's keys in seconds, and the next change of keys loses nothing", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t);
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  const revoking = await newKeys(lab, ["--force", "--revoke"]);
  revoking.giveTo(alpha);
  await alpha.until("only the new keys are left", isLockedOut, 10_000);
  await bravo.until("it is cut off", ({ gateways }) => gateways[0].state === "down", 10_000);
  t.false(await pings(bravo.app.host, alpha.app.address));
  await untilStoredKeySets(alpha, [1]);
  await flow.stop();

  revoking.giveTo(bravo);
  await untilKeysChanged(alpha, bravo);
  await untilPings(bravo.app.host, alpha.app.address);
  const counted = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  const next = await newKeys(lab, ["--force"], revoking.out);
  next.giveTo(alpha);
  await alpha.until("it keeps the keys that work", hasProblem("old-keys-in-use"));
  next.giveTo(bravo);
  await untilKeysChanged(alpha, bravo);
  t.like(await counted.stop(), { lost: 0 });
});

testOnce("a site that was stopped, and missed the revoking Secret, revokes with the one after it", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t);
  await bravo.daemon.stop();
  const { out } = await newKeys(lab, ["--force", "--revoke"]);
  (await newKeys(lab, ["--force"], out)).giveTo(bravo);
  await bravo.start();
  t.true(isLockedOut(await bravo.status()));
  await untilStoredKeySets(bravo, [1]);
  t.false(await pings(alpha.app.host, bravo.app.address));
});

testOnce("a gateway's file that is empty or missing for a moment costs no tunnel and no old keys", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t);
  (await newKeys(lab)).giveTo(alpha);
  await alpha.until("it holds both sets", hasProblem("old-keys-in-use"));
  const file = join(alpha.files.resources, "red.yaml");
  const [text, tunnels] = [readFileSync(file, "utf8"), tunnelsOf(alpha.daemon)];
  t.is(tunnels.length, 2);
  for (const blink of [() => writeFileSync(file, ""), () => rmSync(file)]) {
    await afterPass(alpha);
    const { read } = (await alpha.status()).kernel.fileChanges;
    blink();
    await alpha.until("it has read that", ({ kernel }) => kernel.fileChanges.read > read);
    writeFileSync(file, text);
    await afterPass(alpha);
    t.deepEqual([tunnelsOf(alpha.daemon), keysOf(await alpha.status())], [tunnels, "up old,up old"]);
  }
  t.deepEqual(storedKeySets(alpha), [2]);
  t.true(await pings(bravo.app.host, alpha.app.address));
});

testOnce("old keys outlive their gateway and a restart, and can be revoked meanwhile", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t);
  (await newKeys(lab)).giveTo(alpha);
  await alpha.until("it holds both sets", hasProblem("old-keys-in-use"));
  const file = join(alpha.files.resources, "red.yaml");
  const text = readFileSync(file, "utf8");
  const removeGateway = async () => {
    rmSync(file);
    await alpha.until("the gateway has gone", ({ gateways }) => gateways.length === 0);
  };

  await removeGateway();
  t.false(await pings(bravo.app.host, alpha.app.address));
  await alpha.daemon.stop();
  await alpha.start();
  writeWhole(file, text);
  t.is(keysOf(await alpha.untilGatewaysUp()), "up old,up old");

  await removeGateway();
  editResources(alpha, "Secret", ({ metadata }) => (metadata.annotations = { "slicegate/revoked-at": 1 }));
  writeWhole(file, text);
  await alpha.until("only the new keys are left", isLockedOut);
  await untilStoredKeySets(alpha, [1]);
});
