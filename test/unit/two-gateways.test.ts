import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "ava";
import { Keyrings } from "../../gateway/credentials/keyrings.ts";
import { Displacement } from "../../gateway/ha/displacement.ts";
import { openHeartbeat, sealHeartbeat } from "../../gateway/ha/heartbeat.ts";
import { deriveKey, KeyFile } from "../../gateway/ha/key-file.ts";
import { haAddressesFlag, withHaFlags } from "../../gateway/settings/ha.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { Store } from "../../gateway/store/store.ts";
import { deviceOptions } from "../../native/net/network.ts";

const keyText = "c2xpY2VnYXRlJ3MgdGVzdHMgdXNlIHRoaXMga2V5Lg==";
const keyOf = (text) => deriveKey(Buffer.from(text));
const settingsOf = (ha) => parseSettings(`ha:\n${ha.replace(/^/gm, "  ")}\n`, "settings.yaml");

function newFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), "slicegate-ha-"));
  t.teardown(() => rmSync(folder, { recursive: true }));
  return folder;
}

test("a heartbeat opens only whole, and only with its key", (t) => {
  const flags = { isActive: true, isEligible: false, isSynced: true, wasCutOff: false, asksEcho: true };
  const numbers = { instance: 2 ** 47 - 1, counter: 2 ** 40, term: 3, successor: 4, echoInstance: 5, echoCounter: 6 };
  const heartbeat = { ...flags, ...numbers, faults: 7 };
  const { heartbeats, state } = keyOf(keyText);
  const bytes = sealHeartbeat(heartbeat, heartbeats);
  t.deepEqual(openHeartbeat(bytes, heartbeats), heartbeat);
  t.true(bytes.length >= 46, "Ethernet would pad a shorter one");
  t.is(openHeartbeat(bytes, state), undefined);
  for (let index = 0; index < bytes.length; index++) {
    const changed = Buffer.from(bytes);
    changed[index] ^= 1;
    t.is(openHeartbeat(changed, heartbeats), undefined);
    t.is(openHeartbeat(bytes.subarray(0, index), heartbeats), undefined);
  }
});

test("a key file gives the same key however an editor has saved it", (t) => {
  for (const text of [`${keyText}\n`, `\ufeff${keyText}\r\n`, `  ${keyText}\n\n`])
    t.deepEqual(keyOf(text), keyOf(keyText));
  t.not(keyOf(`${keyText}x`).id, keyOf(keyText).id);
});

test("a changed key is used beside the former until the other gateway has it, and a bad file changes nothing", async (t) => {
  const path = join(newFolder(t), "ha.key");
  const stored = { value: [], save: (value) => (stored.value = value) };
  const file = new KeyFile(stored);
  const [first, second] = [keyText, `${keyText}2`].map((text) => keyOf(text).id);
  const read = async (text) => {
    writeFileSync(path, text);
    await file.read(path);
    return file.keys.map(({ id }) => id);
  };
  await file.read(path);
  t.regex(file.fault, /ha\.key cannot be used: no such file/i);
  t.deepEqual(await read(keyText), [first]);
  file.onHeard([first]);
  for (const [text, fault] of [
    ["", /fewer than 16/],
    ["secret\n", /fewer than 16/],
    ["x".repeat(4097), /more than 4096/],
  ]) {
    t.deepEqual(await read(text), [first]);
    t.regex(file.fault, fault);
    t.false(file.fault.includes("secret"));
  }
  t.deepEqual(await read(`${keyText}2`), [second, first]);
  file.onHeard([first]);
  t.is(file.keys.length, 2);
  t.deepEqual(new KeyFile(stored).keys, file.keys, "both outlast a restart");
  file.onHeard([second]);
  t.deepEqual(await read(`${keyText}2`), [second]);
});

test("ha takes one value or a list, and refuses what cannot work, with its line", (t) => {
  const { value } = settingsOf(
    "address: 192.168.99.1\npeer: [192.168.99.2]\nport: '9000'\naddresses: { net0: [10.1.0.1/20, 'FE80::1/64'], net1: 192.0.2.2/25 }",
  );
  t.like(value.ha, { address: ["192.168.99.1"], peer: ["192.168.99.2"], port: 9000, finishSeconds: 0 });
  t.deepEqual(Object.fromEntries(value.ha.addresses), { net0: ["10.1.0.1/20", "fe80::1/64"], net1: ["192.0.2.2/25"] });
  const many = Array.from({ length: 257 }, (_, index) => `10.${index >> 8}.${index & 255}.1/24`);
  for (const [text, expected] of [
    ["addresses: { net0: 10.1.0.1 }", /address with its length/],
    ["addresses: { net0: 10.1.0.0/20 }", /address with its length/],
    [`addresses: { net0: [${many}] }`, /at most 256 addresses/],
    ["address: 192.168.99.1\npeer: 192.168.99.1", /this gateway's address/],
    ["address: 192.168.99.1\npeer: 'fd00::2'", /one family/],
    ["address: 10.1.0.1\naddresses: { net0: 10.1.0.1/20 }", /also under addresses/],
    ["peer: 224.0.0.18", /a host's address/],
  ]) {
    const { value: refused, problems } = settingsOf(text);
    t.is(refused, undefined, text);
    t.regex(problems[0].message, /^settings\.yaml:\d/);
    t.regex(problems[0].message, expected);
  }
});

test("the flags turn ha on, and the settings win over them", (t) => {
  const flags = { haKeyFile: "/chart", haAddresses: haAddressesFlag.parse("net0=10.1.0.1/20,net1=192.0.2.2/25") };
  t.is(withHaFlags(undefined, {}), undefined);
  t.like(withHaFlags(undefined, flags), { keyFile: "/chart", port: 8703 });
  const joined = withHaFlags(settingsOf("keyFile: /own\naddresses: { net1: 192.0.2.3/25 }").value.ha, flags);
  t.is(joined.keyFile, "/own");
  t.deepEqual(Object.fromEntries(joined.addresses), { net0: ["10.1.0.1/20"], net1: ["192.0.2.3/25"] });
  t.false(haAddressesFlag.safeParse("net0=10.1.0.1").success);
});

test("a gateway steps down only if most of its paths fell with its standby, and were soon taken again", (t) => {
  const displacement = new Displacement();
  /** Each step is a time in seconds and the paths that are up then. */
  const follow = (...steps) =>
    steps.map(([seconds, up]) => displacement.observe([...up], seconds * 1000)).find(Boolean);
  const play = (...steps) => {
    displacement.clear();
    displacement.onStandbyLost([..."abc"], 0);
    return follow(...steps);
  };
  t.is(play([1, ""], [2, "abc"], [20, "abc"], [21, ""]), undefined, "one outage");
  t.is(play([1, ""], [600, "abc"], [604, ""]), undefined, "the modems lost power with the standby");
  t.is(play([1, ""], [2, "abc"], [3, "bc"], [4, "abc"], [5, "bc"]), undefined, "one path flaps");
  t.is(play([6, "abc"], [7, ""], [8, "abc"], [9, ""]), undefined, "the peer restarts later");
  t.is(play([1, ""], [2, "abc"], [4, ""]), 30_000);
  t.is(play([1, "c"], [2, "abc"], [7, "c"]), 30_000, "the other does not reach one peer");
  displacement.onRetry(40_000);
  t.is(follow([40, ""], [41, "abc"], [43, "c"]), 60_000);
  displacement.onRetry(110_000);
  t.is(follow([111, "abc"], [140, "abc"], [141, ""]), undefined, "the other has died meanwhile");
});

test("a standby whose own Secret is older keeps the active gateway's keys, until that Secret changes", (t) => {
  const profileOf = (name, validFromMs) => ({ ca: name, tlsAuthKey: name, validFromMs, revocationId: name });
  const [old, current, next] = [profileOf("old", 1), profileOf("current", 2), profileOf("next", 3)];
  const active = new Keyrings(new Map());
  active.open("gateway", "owner", current).follow(current, [1], 0);
  const keysWith = (rings, profile) => {
    const ring = rings.open("gateway", "owner", profile);
    ring.follow(profile, [1], 0);
    return [ring.newest, ...ring.older].map((set) => set.profile.ca);
  };
  const standby = new Keyrings(active.stored, undefined, true);
  t.deepEqual(
    [old, old, next].map((profile) => keysWith(standby, profile)),
    [["current"], ["current"], ["next"]],
  );
  t.deepEqual(keysWith(new Keyrings(active.stored), old), ["old"], "one gateway alone can be rolled back");
});

test("host.json opens with every device option that a plan can change", (t) => {
  const folder = newFolder(t);
  const formerSettings = deviceOptions.map((option) => ({ device: "net1", option, value: 0 }));
  writeFileSync(join(folder, "host.json"), JSON.stringify({ format: 1, formerSettings }));
  t.deepEqual(new Store(folder).host.value.formerSettings, formerSettings);
});
