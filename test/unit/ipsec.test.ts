// Reading IPsec's resources and their keys.
import { readFileSync } from "node:fs";
import test from "ava";
import fc from "fast-check";
import { coverageOf } from "../../cnf/ipsec/agreed.ts";
import { parseAddresses } from "../../cnf/ipsec/selectors.ts";
import { parseResourceFile } from "../../gateway/kube/resources.ts";
import { isWithin } from "../../native/net/address.ts";
import { issue } from "../support/certificates.ts";
import { ipsecProposal, ipsecSite, sharedKey } from "../support/ipsec-resources.ts";
import { networkWith, siteFrom, yamlOf } from "../support/offline.ts";
import { base64, fromSecret, resolve, secret, subnets, verdict } from "../support/ipsec-offline.ts";

test("proposals become strongSwan's, with safe defaults unless they are forced", (t) => {
  const proposals = [
    ipsecProposal("gcm", "AES256GCM16", "sha384", "x25519"),
    ipsecProposal("cbc", "aes", "sha1", "ecp256"),
  ];
  const crypto_proposal = ["gcm", "cbc"];
  const read = (force_crypto_proposal) => {
    const office = ipsecSite("office", { ...subnets, crypto_proposal }, { crypto_proposal, force_crypto_proposal });
    const [tunnel] = resolve(t, [...proposals, office]).ipsec.tunnels;
    return [tunnel.proposals, tunnel.children[0].proposals];
  };
  t.deepEqual(read(1), [
    ["aes256gcm16-prfsha384-x25519", "aes-sha1-ecp256"],
    ["aes256gcm16-x25519", "aes-sha1-ecp256"],
  ]);
  for (const list of read("0")) {
    t.true(list.length > 2);
    t.notRegex(list.slice(2).join(), /default|3des|md5|sha1|modp1[05]/);
  }
});

test("a broken algorithm is refused by name, and its tunnel's subnets are closed", (t) => {
  const cases = [
    ...["3des", "null", "blowfish256", "cast128", "aes128gmac"].map((name) => [name, name, "sha256", "x25519"]),
    ["md5", "aes256", "md5", "x25519"],
    ...["modp768", "modp1024", "modp1024s160", "modp1536"].map((name) => [name, "aes256", "sha256", name]),
  ];
  for (const [name, ...algorithms] of cases) {
    const site = resolve(t, [
      ipsecProposal("old", ...algorithms),
      ipsecSite("office", subnets, { crypto_proposal: "old" }),
    ]);
    t.regex(site.told[0], new RegExp(`^value-invalid .*: ${name} (is broken|does not encrypt).* Use `));
    t.regex(site.told[1], /^reference-unknown .*IpsecProposal old is refused/);
    t.deepEqual([site.ipsec.tunnels, verdict(site, "forward", "net3 192.168.11.5 > net1 172.20.0.5")], [[], "reject"]);
  }
});

test("each wrong or idle field is named with its remedy", (t) => {
  const cases = [
    [{ local_updown: "/bin/sh -c id" }, {}, /value-invalid .*local_updown: expected \/etc\/updown.*no program is run/],
    [{ remote_subnet: "172.20.0.0/16[tcp/70000]" }, {}, /value-invalid .*remote_subnet: expected subnets/],
    [{ remote_sourceip: "10.9.0.9-10.9.0.1" }, {}, /value-invalid .*remote_sourceip: expected a pool/],
    [{ remote_subnet: "%dynamic, 172.20.0.0/16" }, {}, /value-invalid .*%dynamic in a connection of its own/],
    [{ conn_type: "transport" }, {}, /transport is between two addresses/],
    [{ remote_subnet: Array.from({ length: 65 }, (_, n) => `10.9.${n}.0/24`) }, {}, /limit-exceeded .*at most 64/],
    [{}, { connections: [{ name: "a" }, { name: "a" }] }, /an earlier connection has this name/],
    [{}, { connections: [] }, /at least one connection/],
    [{}, { remote: "198.18.0.256" }, /expected an address, a host name or %any/],
    [{}, { remote_identifier: 7 }, /in quotes if it looks like a number/],
    [{}, { crypto_proposal: ["absent"] }, /reference-unknown .*there is no IpsecProposal absent/],
    [{}, { pre_shared_key: undefined }, /psk needs it\. Give it here, or .* slicegate\/secret/],
    [{ mark: 30 }, {}, /option-unsupported .*mark: it has no effect/],
    [{}, { shared_ca: "x" }, /option-unsupported .*authentication_method is psk/],
    [{ remote_subnet: "192.168.11.0/24" }, {}, /ipsec-overlap .*is a network of this site/],
    [{ local_subnet: "", remote_subnet: "0.0.0.0/0" }, {}, /ipsec-overlap .*Give it a local_subnet/],
  ];
  for (const [connection, spec, expected] of cases) {
    const { told, problems, ipsec } = resolve(t, [ipsecSite("office", { ...subnets, ...connection }, spec)]);
    t.regex(told.join(), expected);
    t.is(ipsec.tunnels.length, problems[0].severity === "error" ? 0 : 1);
  }
});

test("no problem quotes a key, however it is mistyped", (t) => {
  const slips = [
    "{ pre_shared_key: 31415926 }",
    "{ pre_shared_key: [hunter2] }",
    "{ pre_shared_key: one,hunter2 }",
    "{ pre_shared_key:hunter2 }",
    "{ preshared_key: hunter2 }",
    '{ pre_shared_key: "hunter2\\nmore" }',
    "{ authentication_method: pubkey, local_private_cert: hunter2, local_public_cert: hunter2, shared_ca: hunter2 }",
  ];
  const rest = (slip) =>
    `{ remote: any, connections: [{ name: a }], ${slip.includes("pubkey") ? "" : "authentication_method: psk,"}`;
  for (const spec of [...slips.map((slip) => slip.replace("{", rest(slip))), "pre_shared_key:hunter2"]) {
    const { told } = resolve(
      t,
      `kind: IpsecSite\nmetadata: { name: a, labels: { sdewanPurpose: edge } }\nspec: ${spec}\n`,
    );
    t.regex(told.join(), /^(value-invalid|key-unknown)/);
    t.notRegex(told.join(), /hunter2|31415926/);
  }
  for (const key of ["!hunter2!", '"\\Uhunter22"', "|hunter2", "*hunter2"]) {
    const { told } = resolve(t, `kind: IpsecSite\nspec:\n  pre_shared_key: ${key}\n`);
    t.regex(told.join(), /^syntax-invalid/);
    t.notRegex(told.join(), /hunter2/);
  }
});

test("a key that is given as the Secret's name is not quoted", (t) => {
  for (const key of ["Hunter2+/==", "9f86d081884c7d659a2feaa0c55ad015"]) {
    const { told } = resolve(t, [ipsecSite("office", subnets, {}, { annotations: { "slicegate/secret": key } })]);
    t.regex(told.join(), /^secret-missing .*expected the name of a Secret/);
    t.notRegex(told.join(), /hunter2|9f86/i);
  }
});

test("a key is the same however its file was saved", (t) => {
  for (const saved of [`${sharedKey}\n`, `\ufeff${sharedKey}\r\n`]) {
    const inSecret = [secret({ pre_shared_key: base64(saved) }), ipsecSite("office", subnets, {}, fromSecret)];
    for (const resources of [inSecret, [ipsecSite("office", subnets, { pre_shared_key: saved })]])
      t.like(resolve(t, resources).ipsec.tunnels, [{ credentials: { sharedKey } }]);
  }
});

test("names and identities stay text", (t) => {
  const remote_identifier = 'C=DE, O="a } b", CN=$(id)';
  const resources = ["a b", "a}b"].map((name) =>
    ipsecSite(name, { name: "x { y" }, { remote_identifier, local_identifier: "007" }),
  );
  const { tunnels } = resolve(t, resources).ipsec;
  t.like(tunnels[0], { name: "a b", localId: "007", remoteId: remote_identifier });
  t.not(tunnels[0].id, tunnels[1].id);
  for (const name of [tunnels[0].id, tunnels[0].children[0].name]) t.regex(name, /^[\w.-]+$/);
});

test("certificates come from the spec or from a Secret, and must fit their key", async (t) => {
  const ca = await issue({ name: "ca" });
  const [own, other, old] = await Promise.all([400, 400, -1].map((days) => issue({ name: "a", issuer: ca, days })));
  const pubkey = { authentication_method: "pubkey", pre_shared_key: undefined };
  const inline = ({ cert }, { key }) => {
    const fields = {
      local_public_cert: base64(cert),
      local_private_cert: base64(key),
      shared_ca: `${base64(ca.cert)}___${base64(ca.cert)}`,
    };
    return resolve(t, [ipsecSite("office", subnets, { ...pubkey, ...fields })]);
  };
  const expected = { certificate: own.cert, privateKey: own.key, authorities: [ca.cert] };
  t.like(inline(own, own).ipsec.tunnels[0].credentials, { ...expected, authorities: [ca.cert, ca.cert] });
  t.regex(inline(own, other).told.join(), /this key is not the certificate's/);
  t.regex(inline(old, old).told.join(), /^certificate-unfit Its certificate expired/);
  const keys = secret({ "tls.crt": base64(own.cert), "tls.key": base64(own.key), "ca.crt": base64(ca.cert) });
  const site = resolve(t, [keys, ipsecSite("office", subnets, pubkey, fromSecret)]);
  t.like([site.told.length, site.ipsec.tunnels[0].credentials], [0, expected]);
});

test("an SA's selectors hold a network only if they leave no gap in it", (t) => {
  const holds = coverageOf(["10.0.0.128..10.0.1.4", "10.0.0.0/25[tcp]", "fd00::1..fd00::ffff", "::/96"]);
  const networks = ["10.0.0.0/24", "10.0.1.4", "fd00::8000/113", "10.0.0.0/23", "10.0.1.5", "fd00::/112", "11.0.0.1"];
  t.deepEqual(networks.map(holds), [true, true, true, false, false, false, false]);
});

test("a range is exactly its addresses", (t) => {
  const last = fc.nat(255);
  fc.assert(
    fc.property(last, last, last, (first, end, one) => {
      const prefixes = parseAddresses(`10.0.0.${first}-10.0.0.${end}`) ?? [];
      t.is(isWithin(prefixes, `10.0.0.${one}`), first <= one && one <= end);
    }),
  );
  t.deepEqual(parseAddresses("fd00::1-fd00::3"), ["fd00::1/128", "fd00::2/127"]);
});

test("the example has two tunnels and no problem, once it has its keys", (t) => {
  const read = (name) => readFileSync(`deploy/examples/ipsec/${name}.yaml`, "utf8");
  const keys = ["office", "cloud"].map((name) => ({
    ...secret({ pre_shared_key: base64(name + sharedKey) }),
    metadata: { name },
  }));
  const resources = [read("resources/office"), read("resources/cloud"), yamlOf(keys)].join("---\n");
  const routes = [1, 2].map((metric) => ({ family: 4, device: `eth${metric - 1}`, via: `198.18.${metric}.1`, metric }));
  const network = networkWith({ eth0: ["198.18.1.2/24"], eth1: ["198.18.2.2/24"], eth2: ["192.168.10.1/24"] }, routes);
  const { problems, ipsec } = siteFrom(t, { config: read("settings"), resources, network });
  t.deepEqual([problems, ipsec.devices], [[], ["ipsec_slg", "vti_192.0.2.20"]]);
});

test("slips that would leak or cut off traffic in silence are told", (t) => {
  const told = (connection, spec) => resolve(t, [ipsecSite("office", { ...subnets, ...connection }, spec)]).told;
  for (const remote_subnet of ["172.20.0.0", "fd00:20::", "172.20.0.0[tcp/80]"])
    t.regex(told({ remote_subnet }).join(), /^value-invalid .*subnets with a length/);
  for (const remote_subnet of ["172.20.0.1", "172.20.0.0/32"]) t.deepEqual(told({ remote_subnet }), []);
  t.regex(told({ remote_sourceip: "192.168.11.200/29" }).join(), /^ipsec-overlap .*overlaps the LAN 192.168.11.0/);
  t.regex(told({}, { pre_shared_key: "abc" }).join(), /^ipsec-weak-key (?!.*abc)/);
  t.regex(told({}, { crypto_proposal: ["aes256-sha256-modp2048"] }).join(), /named in an IpsecProposal/);
  t.deepEqual(told({ local_firewall: false }, { force_crypto_proposal: true }), []);
  const { problems } = parseResourceFile("kind: IpsecSite\nspec:\n  remote: %any\n", "a.yaml");
  t.regex(problems[0].message, /a.yaml:3: .*starts with % needs quotes/);
});
