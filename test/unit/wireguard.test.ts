// A WireGuard gateway's inputs, its stored keys and `pair --type`, with no kernel.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import test from "ava";
import { differenceOfKeys, isOutdated, Keyring } from "../../gateway/credentials/keyring.ts";
import { Keyrings } from "../../gateway/credentials/keyrings.ts";
import { pairIdOf } from "../../gateway/credentials/profile.ts";
import { publicKeyOf, readWireGuardProfile } from "../../gateway/credentials/wireguard-profile.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { makeWireGuardKeys } from "../../gateway/pair/wireguard-keys.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { keysCodec } from "../../gateway/store/keys.ts";
import { filesIn } from "../support/fleet.ts";
import { readDocuments } from "../support/lab.ts";
import { bravoResources, cli, folderWith, networkWith, siteFrom } from "../support/offline.ts";

const network = networkWith({ net0: ["10.1.16.1/20"] });
const keys = makeWireGuardKeys();
const clientFiles = {
  clientPrivateKeyWgFile: `${keys.Client}\n`,
  serverPublicKeyWgFile: `${publicKeyOf(keys.Server)}\n`,
};

/** Bravo as alpha's client. `files` take the place of its Secret's OpenVPN files. */
async function bravo(t, { type = "Wireguard", files = clientFiles, spec = {}, settings = "", memory } = {}) {
  const { config, client, clientSecret } = await bravoResources();
  Object.assign(client.spec, { gatewayType: type, ...spec });
  if (files !== "OpenVPN") Object.assign(clientSecret, { data: undefined, stringData: files });
  return siteFrom(t, {
    resources: [config, client, clientSecret],
    cluster: "bravo",
    config: `lans: [net0]\n${settings}`,
    network,
    memory,
  });
}

const clientProfile = (body) =>
  readWireGuardProfile({ body, origin: { object: "Secret/keys", locate: () => "" } }, "Client");
const said = ({ problems }) => problems.map(({ code, message }) => `${code}: ${message}`).join("\n");
const typesOf = ({ paths }) => paths.map(({ pairing }) => pairing.kind.type).join();

test("a public key follows from its private key as in RFC 7748", (t) => {
  const base64 = (hex) => Buffer.from(hex, "hex").toString("base64");
  t.is(
    publicKeyOf(base64("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a")),
    base64("8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"),
  );
});

test("a WireGuard gateway has a device for each port, upstream's MTU, and its own overhead in its ceiling", async (t) => {
  const site = await bravo(t, { type: "wireguard" });
  t.is(said(site), "");
  const { state, trees } = planSite(site, network, healthOf(undefined, network).wan);
  t.like(state.tunDevices, [
    { kind: "wireguard", mtu: 1300 },
    { kind: "wireguard", mtu: 1300 },
  ]);
  t.is(trees.find(({ device }) => device === "slg1").nodes[1].queueing.overheadBytes, 74);
});

test("a Secret that cannot work is refused with its cause, and no key is quoted", async (t) => {
  const changed = (name, text) => ({ files: { ...clientFiles, [name]: text } });
  const lowOrder = Buffer.from([1, ...Array(31).fill(0)]).toString("base64");
  for (const [inputs, expected] of [
    [{ files: "OpenVPN" }, /^secret-type-mismatch: .*it has OpenVPN's files, and the gateway's type is Wireguard/],
    [{ type: "OpenVPN" }, /^secret-type-mismatch: .*it has WireGuard's keys, and the gateway's type is OpenVPN/],
    [{ spec: { gatewayProtocol: "TCP" } }, /^value-invalid: .*gatewayProtocol.*runs only over UDP/],
    [{ files: { serverPrivateKeyWgFile: keys.Server } }, /these are the server's keys, and this gateway is the client/],
    [{ files: {} }, /clientPrivateKeyWgFile.*this key is missing/],
    [changed("clientPrivateKeyWgFile", keys.Client.slice(1)), /expected a WireGuard key/],
    [changed("clientPrivateKeyWgFile", `${keys.Client}\nListenPort = 22`), /expected a WireGuard key/],
    [changed("clientPrivateKeyWgFile", `${"A".repeat(43)}=`), /expected a WireGuard key/],
    [changed("serverPublicKeyWgFile", publicKeyOf(keys.Client)), /this end's own key/],
    [changed("serverPublicKeyWgFile", lowOrder), /no private key has this public key/],
  ]) {
    const site = await bravo(t, inputs);
    t.regex(said(site), expected);
    t.deepEqual(site.paths, []);
    t.false([keys.Client, keys.Server].some((key) => said(site).includes(key.slice(2, 20))));
  }
});

test("a key that is put under data as wg prints it gets the remedy", (t) => {
  t.regex(said(clientProfile({ data: clientFiles })), /encoded in base64 once more. Or move it to stringData/);
});

test("a standby can tell a Secret of another type, and one from before a revocation that has no date", async (t) => {
  const [openVpn] = (await bravo(t, { type: "OpenVPN", files: "OpenVPN" })).paths.map(({ pairing }) => pairing.profile);
  const storedOf = (profile) => new Keyring("owner", profile).stored;
  const undated = clientProfile({ stringData: clientFiles }).value;
  const dated = clientProfile({ stringData: clientFiles, metadata: { creationTimestamp: "2100-01-01T00:00:00Z" } });
  t.is(differenceOfKeys(dated.value, storedOf(openVpn)), "of another type");
  t.is(differenceOfKeys(openVpn, storedOf(undated)), "of another type");
  t.is(differenceOfKeys(undated, storedOf(dated.value)), undefined, "the keys are the same");

  const revoking = clientProfile({
    stringData: { ...clientFiles, clientPrivateKeyWgFile: makeWireGuardKeys().Client },
    metadata: { annotations: { "slicegate/revoked-at": "2026-01-01T00:00:00Z" } },
  }).value;
  t.is(differenceOfKeys(undated, storedOf(revoking)), "older");
  const ring = new Keyrings(new Map([["key", storedOf(revoking)]]), undefined, true).open("key", "owner", undated);
  ring.follow(undated, [30_000], Date.now());
  t.deepEqual([ring.newest.pairId, ring.older], [pairIdOf(revoking), []]);
});

test("a gateway runs as it was until its type and its Secret agree, and then gets new devices", async (t) => {
  const before = await bravo(t, { type: "OpenVPN", files: "OpenVPN" });
  for (const halfway of [{ files: "OpenVPN" }, { type: "OpenVPN" }]) {
    const between = await bravo(t, { ...halfway, memory: before.memory });
    t.regex(said(between), /^secret-type-mismatch/);
    t.is(typesOf(between), "OpenVPN,OpenVPN");
    const after = await bravo(t, { memory: between.memory });
    t.is(typesOf(after), "Wireguard,Wireguard");
    t.is(new Set([...before.paths, ...after.paths].map(({ device }) => device)).size, 4);
  }
});

test("settings that WireGuard cannot follow are problems", async (t) => {
  for (const [settings, expected] of [
    [
      "slices: { red: { multipath: duplicate } }",
      /^multipath-unavailable: .*duplicate, because WireGuard sends each packet once/,
    ],
    ["slices: { red: { shortKeepalive: true } }", /^option-unsupported: slices.red.shortKeepalive has no effect/],
    ["keys: { renegotiateSeconds: 60 }", /^option-unsupported: keys.renegotiateSeconds has no effect/],
  ]) {
    t.regex(said(await bravo(t, { settings })), expected);
    t.is(said(await bravo(t, { settings, type: "OpenVPN", files: "OpenVPN" })), "");
  }
  t.is(said(await bravo(t, { settings: "slices: { red: { multipath: balance } }" })), "");
});

test("keys.json holds both kinds, and OpenVPN's stay where earlier releases look for them", async (t) => {
  const storedOf = ({ paths: [{ pairing }] }) => new Keyring("", pairing.profile).stored;
  const all = new Map([
    ["one", storedOf(await bravo(t, { type: "OpenVPN", files: "OpenVPN" }))],
    ["other", storedOf(await bravo(t))],
  ]);
  const plain = (value) => JSON.parse(JSON.stringify(value));
  const written = plain(keysCodec.serialise(all));
  t.deepEqual(Object.keys(written.gateways), ["one"]);
  t.deepEqual([...keysCodec.schema.parse(written)], plain([...all]));

  // Up to 0.3.0 a profile had no type.
  delete written.gateways.one.sets[0].profile.type;
  t.deepEqual([...keysCodec.schema.parse({ gateways: written.gateways })], plain([...all].slice(0, 1)));
});

test("pair makes, adds, renews, revokes and removes WireGuard's keys, and changes a slice's type", (t) => {
  const out = folderWith(t);
  const run = (...flags) => cli(["pair", "--slice", "red", "--out", out, ...flags]);
  const changes = (...flags) => {
    const before = filesIn(out);
    const { status, stderr } = run(...flags);
    t.is(status, 0, stderr);
    const after = filesIn(out);
    return Object.keys({ ...before, ...after })
      .filter((file) => before[file] !== after[file])
      .sort();
  };
  const secretOf = (site) => readDocuments(join(out, site, "red.secrets.yaml"))[0];
  const profileOf = (site, role) =>
    readWireGuardProfile({ body: secretOf(site), origin: { locate: () => "" } }, role).value;
  const layout = () => readFileSync(join(out, "red.layout"), "utf8");

  changes("--site", "cloud=192.0.2.2", "--site", "shop1", "--type", "wireguard");
  t.deepEqual(Object.keys(secretOf("cloud").data), ["serverPrivateKeyWgFile", "clientPublicKeyWgFile"]);
  t.deepEqual(Object.keys(secretOf("shop1").data), ["clientPrivateKeyWgFile", "serverPublicKeyWgFile"]);
  const first = profileOf("shop1", "Client");
  t.is(pairIdOf(first), pairIdOf(profileOf("cloud", "Server")));
  t.deepEqual(
    changes("--add", "shop2").filter((file) => file.startsWith("shop1")),
    [],
  );
  t.deepEqual(profileOf("shop1", "Client"), first);

  t.deepEqual(changes("--renew", "shop1", "--revoke"), [
    "cloud/red.secrets.yaml",
    "red.layout",
    "shop1/red.secrets.yaml",
  ]);
  const second = profileOf("shop1", "Client");
  t.not(pairIdOf(second), pairIdOf(first));
  t.truthy(second.revocationId);
  t.true(isOutdated(first, new Keyring("", second).stored), "a standby can tell that its Secret is the older one");
  changes("--remove", "shop2");
  rmSync(join(out, "red.layout"));
  t.deepEqual(changes(), ["red.layout"]);
  t.regex(layout(), /^type: wireguard$/m);

  t.regex(run("--protocol", "tcp").stderr, /WireGuard runs only over UDP/);
  t.regex(run("--days", "30").stderr, /WireGuard's keys never expire/);
  t.is(changes("--type", "openvpn").length, 5);
  t.notRegex(layout(), /^type:/m);
  t.truthy(secretOf("shop1").data.ovpnConfigFile);
});
