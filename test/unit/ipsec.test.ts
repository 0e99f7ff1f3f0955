// IPsec's resources, and what follows from them. test/kernel/ipsec-guards.test.ts looks at the wire.
import { readFileSync } from "node:fs";
import test from "ava";
import fc from "fast-check";
import { coverageOf } from "../../cnf/ipsec/agreed.ts";
import { flowOf } from "../../cnf/ipsec/flows.ts";
import { parseAddresses } from "../../cnf/ipsec/selectors.ts";
import { matches } from "../../cnf/match/evaluate.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { ipsecSecretWatches } from "../../gateway/cluster/ipsec-secrets.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { parseResourceFile } from "../../gateway/kube/resources.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { planStartGuard } from "../../gateway/site/start-guard.ts";
import { siteCodec } from "../../gateway/store/site.ts";
import { isWithin } from "../../native/net/address.ts";
import { describeRoute } from "../../native/net/routing.ts";
import { issue } from "../support/certificates.ts";
import { ipsecProposal, ipsecSite, sharedKey } from "../support/ipsec-resources.ts";
import { networkWith, sdewan, siteFrom, yamlOf } from "../support/offline.ts";

const devices = { net1: ["192.0.2.2/29"], net3: ["192.168.11.1/24"], docker0: ["172.17.0.1/16"] };
const config = "{ wans: { net1: { nextHop: 192.0.2.1, track: { targets: [172.20.0.99] } } }, lans: [net3] }";
const subnets = { local_subnet: "192.168.11.0/24", remote_subnet: "172.20.0.0/16" };
const everything = { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0" };
const base64 = (text) => Buffer.from(text).toString("base64");
const secret = (data) => ({ apiVersion: "v1", kind: "Secret", metadata: { name: "keys" }, data });
const fromSecret = { annotations: { "slicegate/secret": "keys" } };

function resolve(t, resources, { esp = "kernel", live = {}, more = {}, ...rest } = {}) {
  const network = networkWith({ ...devices, ...more });
  const ipsec = { esp, tunnels: new Map(Object.entries(live)) };
  const site = siteFrom(t, { config, resources, network, ipsec, ...rest });
  return { ...site, told: site.problems.map(({ code, message }) => `${code} ${message}`) };
}

const stored = ({ memory }) => siteCodec.schema.parse(JSON.parse(JSON.stringify(siteCodec.serialise(memory))));

function routesOf(site) {
  const { network } = site.inventory;
  return planSite(site, network, healthOf(undefined, network)).state.routes.map(describeRoute);
}

/** The first rule of a list that matches a new TCP connection, which is written "DEVICE SOURCE > DEVICE DESTINATION". */
function ruleFor({ firewall }, list, way, more = {}) {
  const [from, source, , to, destination] = way.split(" ").map((word) => (word === "-" ? undefined : word));
  const packet = {
    from,
    source,
    to,
    destination,
    protocol: 6,
    destinationPort: 80,
    mark: 0,
    connectionMark: 0,
    ...more,
  };
  return firewall[list].find(({ match }) => matches(match, packet));
}
const verdict = (...question) => ruleFor(...question)?.verdict ?? "accept";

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

test("only the Secrets that our resources name, and that no file has, are watched", (t) => {
  const named = (namespace, labels = { sdewanPurpose: "edge" }) =>
    ipsecSite("a", subnets, {}, { ...fromSecret, namespace, labels });
  const inFile = { ...secret({}), metadata: { name: "keys", namespace: "filed" } };
  const documents = [named("ours"), named("theirs", { sdewanPurpose: "hub" }), named("filed"), inFile, named("../x")];
  const watches = ipsecSecretWatches(parseResourceFile(yamlOf(documents), "f").resources, "edge");
  t.deepEqual(
    [...watches.values()].map(({ namespace, name }) => `${namespace}/${name}`),
    ["ours/keys"],
  );
});

test("a bad edit of a tunnel, its proposal or its Secret changes nothing that runs, and closes what it adds", (t) => {
  const office = (connection) =>
    ipsecSite(
      "office",
      { ...subnets, ...connection },
      { crypto_proposal: "strong", pre_shared_key: undefined },
      fromSecret,
    );
  const [strong, keys] = [
    ipsecProposal("strong", "aes256", "sha256", "x25519"),
    secret({ pre_shared_key: base64(`${sharedKey}\n`) }),
  ];
  const good = resolve(t, [strong, keys, office()]);
  t.like([good.told.length, good.ipsec.tunnels], [0, [{ credentials: { sharedKey } }]]);
  const edits = [
    [strong, keys, office({ mode: "stat", remote_subnet: "172.20.0.0/24, 172.21.0.0/16" })],
    [ipsecProposal("strong", "aes256", "md5", "x25519"), keys, office()],
    [keys, office()],
    [strong, secret({ pre_shared_key: "not base64!" }), office()],
    [strong, office()],
  ];
  for (const resources of edits) {
    const site = resolve(t, resources, { memory: stored(resolve(t, resources, { memory: stored(good) })) });
    t.deepEqual(site.ipsec.tunnels, good.ipsec.tunnels);
    t.regex(site.told.join(), /The last good version stays in use/);
    t.deepEqual(
      routesOf(site).filter((route) => !routesOf(good).includes(route)),
      resources === edits[0] ? ["unreachable 172.21.0.0/16 table 21900 metric 4000"] : [],
    );
  }
});

test("a bad edit cuts off neither the LANs nor a running tunnel", (t) => {
  const guests = { local_subnet: "192.168.11.128/25", remote_subnet: "0.0.0.0/0" };
  const edits = [
    [ipsecSite("a", everything, { type: "VTI-based" }), ipsecSite("a", everything, { type: "VTl" })],
    [ipsecSite("a", guests), ipsecSite("a", { ...guests, local_subnet: "192.168.11.128/52" })],
    [ipsecSite("a", guests), ipsecSite("a", { ...subnets, mode: "stat" })],
    [
      ipsecSite("a", { conn_type: "transport", remote_subnet: "198.18.0.2" }),
      ipsecSite("a", { conn_type: "transport", remote_subnet: "198.18.0.2", mode: "stat" }),
    ],
  ];
  for (const [before, after] of edits) {
    const good = resolve(t, [before]);
    const site = resolve(t, [after], { memory: stored(good) });
    t.regex(site.told.join(), /The last good version stays in use/);
    t.deepEqual(site.ipsec.flows, good.ipsec.flows);
  }
});

test("a resource that has never run closes the Internet only if it may have taken that", (t) => {
  const toInternet = (...parts) =>
    verdict(resolve(t, [ipsecSite("a", ...parts)]), "forward", "net3 192.168.11.5 > net1 203.0.113.1");
  for (const type of ["route-based", "VIT-based"]) t.is(toInternet(everything, { type }), "accept", type);
  t.is(toInternet({ remote_subnet: "0.0.0.0/0" }, {}, fromSecret), "accept");
  t.is(toInternet(everything, {}, fromSecret), "reject");
  t.is(toInternet({ ...everything, local_subnet: "192.168.11.0/52" }), "reject");
});

test("a peer's own address is closed while its tunnel is down or refused, also if it has a name", (t) => {
  const names = new Map([["peer.example", ["198.18.0.2"]]]);
  for (const remote of ["198.18.0.2", "peer.example"]) {
    for (const metadata of [{}, fromSecret]) {
      const site = resolve(t, [ipsecSite("host", {}, { remote }, metadata)], { names });
      t.is(verdict(site, "output", "- 192.0.2.2 > net1 198.18.0.2"), "reject", `${remote} ${site.told.join()}`);
      t.is(site.wantedNames.length, Number(names.has(remote)));
    }
  }
  const withSubnets = resolve(t, [ipsecSite("office", subnets, {}, fromSecret)]);
  t.is(verdict(withSubnets, "output", "- 192.0.2.2 > net1 198.18.0.2"), "accept");
});

test("what is meant for a tunnel stays closed if its route, its tunnel or its indentation is wrong", (t) => {
  const route = (dev, more) => sdewan("CNFRoute", "office", { dst: "172.22.0.0/16", dev, ...more });
  const edge = (metadata) => ipsecSite("edge", { local_sourceip: "%config", remote_subnet: "0.0.0.0/0" }, {}, metadata);
  const cloud = (metadata) => ipsecSite("cloud", everything, { type: "VTI-based" }, metadata);
  const live = { "site-edge": { localAddress: "192.0.2.2", peerAddresses: [], virtualAddresses: ["10.9.0.6"] } };
  const cases = {
    "a refused tunnel with a virtual address": [edge(fromSecret), route("#10.9.0.5")],
    "another virtual address": [edge(), route("#10.9.0.5")],
    "the device's own name": [cloud(fromSecret), route("vti_slg1")],
    "a refused route": [cloud(), route("vti_198.18.0.2", { metric: 5 })],
    indentation: [ipsecSite("office", {}, { remote_subnet: "172.22.0.0/16" })],
  };
  for (const [what, resources] of Object.entries(cases)) {
    const site = resolve(t, resources, { live });
    t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 172.22.0.5"), "reject", what);
    t.true(routesOf(site).includes("unreachable 172.22.0.0/16 table 21900 metric 4000"), what);
  }
});

test("a default route is closed while its tunnel is down or it is refused, and left out if it is a lost WAN's", (t) => {
  const route = (dev, more) => sdewan("CNFRoute", "all", { dst: "0.0.0.0/0", dev, ...more });
  const edge = (remote_subnet) => ipsecSite("edge", { local_sourceip: "%config", remote_subnet });
  const toInternet = (...resources) =>
    verdict(resolve(t, resources), "forward", "net3 192.168.11.5 > net1 203.0.113.1");
  for (const more of [{}, { gw: "10.9.0.1" }]) {
    t.is(toInternet(edge("0.0.0.0/0"), route("#10.9.0.5", more)), "reject");
    t.is(toInternet(edge("172.20.0.0/16"), route("#10.9.0.5", more)), "accept");
  }
  t.is(toInternet(edge("0.0.0.0/0"), route("#192.0.2.5", { gw: "192.0.2.1" })), "accept");
  const cloud = ipsecSite("cloud", everything, { type: "VTI-based" });
  t.is(toInternet(cloud, route("vti_198.18.0.2", { metric: 5 })), "reject");
  const guests = ipsecSite("guests", { ...everything, local_subnet: "192.168.11.128/25" }, { remote: "198.18.0.3" });
  const { told } = resolve(t, [cloud, route("vti_198.18.0.2", { dst: "0.0.0.0/1" }), guests]);
  t.regex(told.join(), /^ipsec-overlap .*CNFRoute\/all leads to 0.0.0.0\/0 too/);
});

test("a bad edit of a route into a tunnel leaves the version that runs whole", (t) => {
  const cloud = ipsecSite("cloud", everything, { type: "VTI-based" });
  const route = (more) => sdewan("CNFRoute", "office", { dst: "172.22.0.0/16", dev: "vti_198.18.0.2", ...more });
  const before = resolve(t, [cloud, route()]);
  for (const dst of ["172.22.0.0/17", "0.0.0.0/0"])
    t.deepEqual(routesOf(resolve(t, [cloud, route({ dst, metric: 5 })], { memory: stored(before) })), routesOf(before));
});

test("an SA's selectors hold a network only if they leave no gap in it", (t) => {
  const holds = coverageOf(["10.0.0.128..10.0.1.4", "10.0.0.0/25[tcp]", "fd00::1..fd00::ffff", "::/96"]);
  const networks = ["10.0.0.0/24", "10.0.1.4", "fd00::8000/113", "10.0.0.0/23", "10.0.1.5", "fd00::/112", "11.0.0.1"];
  t.deepEqual(networks.map(holds), [true, true, true, false, false, false, false]);
});

test("all tunnels together have a limit of subnets, past which the later ones are closed", (t) => {
  const large = (number) => {
    const connections = Array.from({ length: 32 }, (_, index) => ({
      name: `c${index}`,
      local_subnet: subnets.local_subnet,
      remote_subnet: Array.from({ length: 63 }, (__, last) => `10.${number}.${index}.${2 * last + 1}`),
    }));
    return ipsecSite(`large${number}`, {}, { connections });
  };
  const site = resolve(t, [0, 1, 2].map(large));
  t.is(site.ipsec.tunnels.length, 2);
  t.regex(site.told.join(), /^limit-exceeded .*4,096 subnets/);
  t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 10.2.31.125"), "reject");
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

test("a remote subnet passes only the tunnel's device, unmasqueraded, and leaves this site's networks alone", (t) => {
  const site = resolve(t, [ipsecSite("office", { ...subnets, remote_subnet: "172.16.0.0/12" })]);
  const cases = [
    ["forward", "net3 192.168.11.5 > ipsec_slg 172.20.0.5", "accept"],
    ["forward", "ipsec_slg 172.20.0.5 > net3 192.168.11.5", "accept"],
    ["forward", "net3 192.168.11.5 > net1 172.20.0.5", "reject"],
    ["forward", "net1 172.20.0.5 > net3 192.168.11.5", "drop", { translated: true }],
    ["forward", "ipsec_slg 172.20.0.5 > net1 203.0.113.1", "drop"],
    ["forward", "net1 203.0.113.1 > ipsec_slg 172.20.0.5", "drop"],
    ["output", "- 192.0.2.2 > net1 172.20.0.5", "reject"],
    ["output", "- 192.0.2.2 > net1 172.20.0.99", "accept", { mark: 0x100, protocol: 1 }],
    ["output", "- 172.17.0.1 > docker0 172.17.0.5", "accept"],
    ["input", "net1 172.20.0.5 > - 192.0.2.2", "drop"],
    ["input", "net1 172.20.0.5 > - 192.0.2.2", "accept", { protocol: 17, destinationPort: 4500 }],
    ["input", "ipsec_slg 172.20.0.5 > - 192.168.11.1", "accept"],
    ["input", "ipsec_slg 172.20.0.5 > - 192.168.11.1", "drop", { destinationPort: 8700 }],
  ];
  for (const [chain, way, expected, more] of cases) t.is(verdict(site, chain, way, more), expected, `${chain} ${way}`);
  t.is(ruleFor(site, "sourceNat", cases[0][1]), undefined);
  const { subnets: atBoot } = planStartGuard(site);
  t.deepEqual(
    ["172.20.0.5", "172.17.0.5"].map((address) => isWithin(atBoot, address)),
    [true, false],
  );
});

test("a tunnel for everything takes only its local subnets' traffic", (t) => {
  const site = resolve(t, [ipsecSite("all", { local_subnet: "192.168.11.0/25", remote_subnet: "0.0.0.0/0" })]);
  const ways = ["5", "200"].map((host) => `net3 192.168.11.${host} > net1 203.0.113.1`);
  t.deepEqual(
    ways.map((way) => verdict(site, "forward", way)),
    ["reject", "accept"],
  );
  t.is(verdict(site, "output", "- 192.0.2.2 > net1 203.0.113.1"), "accept");
});

test("a default route into a tunnel takes the LANs' traffic, and not this host's", (t) => {
  const cloud = ipsecSite("cloud", everything, { type: "VTI-based" });
  for (const dst of ["0.0.0.0/0", "128.0.0.0/1"]) {
    const site = resolve(t, [cloud, sdewan("CNFRoute", "all", { dst, dev: "vti_198.18.0.2" })]);
    t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 203.0.113.1"), "reject");
    t.deepEqual(
      routesOf(site).filter((route) => route.includes("vti_") || route.includes("table 254")),
      [`${dst} dev vti_198.18.0.2 table 21901 metric 20`],
    );
  }
});

test("a pod keeps its cluster beside a tunnel, and sends no part of a remote subnet to a WAN", (t) => {
  const interfaces = [
    { name: "wan", interface: "net1", ipAddress: "192.0.2.2", gwipaddress: "192.0.2.1" },
    { name: "lan", interface: "net3", ipAddress: "192.168.11.1" },
  ];
  const pod = {
    config: "clusterSubnets: [10.96.0.0/12, 10.244.0.0/16]",
    clusterResolvers: ["203.0.113.1"],
    annotations: downwardApi({ "k8s.plugin.opnfv.org/nfn-network": { type: "ovn4nfv", interface: interfaces } }),
    network: networkWith({ ...devices, eth0: ["10.244.0.2/24"] }, [
      { family: 4, device: "eth0", via: "10.244.0.1", metric: 0 },
    ]),
  };
  const narrow = resolve(t, [ipsecSite("office", { ...subnets, remote_subnet: "10.0.0.0/8" })], pod);
  t.is(verdict(narrow, "forward", "net3 192.168.11.5 > net1 10.100.0.5"), "reject");
  t.is(verdict(narrow, "output", "- 10.244.0.2 > eth0 10.96.0.1"), "accept");

  const local_subnet = "10.0.0.0/8, 192.168.11.0/24";
  const wide = resolve(t, [ipsecSite("all", { local_subnet, remote_subnet: "0.0.0.0/0" })], pod);
  const ways = ["10.244.0.2 203.0.113.1", "192.168.11.5 10.96.0.1", "192.168.11.5 203.0.113.1"];
  t.deepEqual(
    ways.map((way) => flowOf(wide.ipsec, ...way.split(" "))?.object),
    [undefined, undefined, "IpsecSite/all"],
  );
  const routed = routesOf(wide).flatMap((route) => (route.includes("ipsec_slg") ? route.split(" ", 1) : []));
  t.deepEqual([isWithin(routed, "10.96.0.1"), isWithin(routed, "203.0.113.1")], [false, true]);
});

test("a narrower route to a LAN is left out of a remote subnet, and its addresses never take a WAN", (t) => {
  const innerRoutes = ["172.20.50.0/24", "172.20.0.0/16"].map((destination) => ({ destination, device: "net3" }));
  const site = resolve(t, [ipsecSite("office", subnets)], { innerRoutes });
  t.deepEqual(
    ["172.20.50.5", "172.20.51.5"].map((address) => flowOf(site.ipsec, "192.168.11.5", address)?.device),
    [undefined, "ipsec_slg"],
  );
  t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 172.20.50.5"), "reject");
  t.is(verdict(site, "output", "- 192.0.2.2 > net1 172.20.50.5"), "reject");
});

test("a tunnel that nobody has called opens nothing for the others", (t) => {
  const waiting = ipsecSite("roaming", { local_subnet: "0.0.0.0/0", local_firewall: "yes" }, { remote: "%any" });
  const site = resolve(t, [waiting, ipsecSite("office", subnets)]);
  t.is(verdict(site, "forward", "ipsec_slg 172.20.0.5 > net1 203.0.113.1"), "drop");
});

test("a WAN's rules judge a tunnel's traffic, and its policies only with local_firewall: no", (t) => {
  const zones = [
    sdewan("FirewallZone", "wan", { network: ["net1"], forward: "REJECT" }),
    sdewan("FirewallRule", "ssh", { src: "wan", dest: "*", proto: "tcp", dest_port: 22, target: "DROP" }),
  ];
  const verdicts = (local_firewall) => {
    const site = resolve(t, [...zones, ipsecSite("office", { ...subnets, local_firewall })]);
    return [80, 22].map((destinationPort) =>
      verdict(site, "forward", "ipsec_slg 172.20.0.5 > net3 192.168.11.5", { destinationPort }),
    );
  };
  t.deepEqual([undefined, "yes", "no"].map(verdicts), [
    ["accept", "drop"],
    ["accept", "accept"],
    ["reject", "drop"],
  ]);
});

test("a route by vti_ADDRESS finds its tunnel, and refuses while that has no device", (t) => {
  const cloud = ipsecSite("cloud", everything, { type: "VTI-based", remote: "198.18.100.200" });
  const routes = ["default", "cnf"].map((table) =>
    sdewan("CNFRoute", table, { dst: "172.22.0.0/16", dev: "vti_198.18.100.200", table }),
  );
  const planned = (resources, options) =>
    routesOf(resolve(t, resources, options)).filter((route) => route.includes("172.22."));
  const closed = ["unreachable 172.22.0.0/16 table 40 metric 22", "unreachable 172.22.0.0/16 table 21900 metric 4000"];
  const by = (device) => [
    closed[0],
    `172.22.0.0/16 dev ${device} table 40 metric 21`,
    closed[1],
    `172.22.0.0/16 dev ${device} src 192.168.11.1 table 21900 metric 20`,
  ];
  t.deepEqual(planned([cloud, ...routes]), by("vti_slg1"));
  t.deepEqual(planned([cloud, ...routes], { esp: "userspace", more: { ipsec0: [] } }), by("ipsec0"));
  t.deepEqual(planned([cloud, ...routes], { esp: "userspace" }), closed);
  t.deepEqual(planned(routes), closed);
});

test("what the CNF's updown scripts did is done once the tunnel has its addresses", (t) => {
  const edge = ipsecSite("localtohub", {
    local_sourceip: "%config",
    remote_subnet: "0.0.0.0/0",
    local_updown: "/etc/updown_oip",
  });
  const hub = ipsecSite("hub", { local_updown: "/etc/updown" }, { type: "VTI-based", remote: "198.18.1.2" });
  const live = {
    "site-localtohub": { localAddress: "192.0.2.2", peerAddresses: ["198.18.0.2"], virtualAddresses: ["10.9.0.5"] },
    "site-hub": { localAddress: "192.0.2.2", peerAddresses: ["198.18.1.2"], virtualAddresses: [] },
  };
  const site = resolve(t, [edge, hub], { live, more: { ipsec_slg: ["10.9.0.5/32"] } });
  t.like(ruleFor(site, "destinationNat", "ipsec_slg 198.18.0.2 > - 10.9.0.5", { destinationPort: 6443 }), {
    address: "10.96.0.1",
    ports: [443, 443],
  });
  t.like(ruleFor(site, "sourceNat", "net3 192.168.11.5 > vti_198.18.1.2 198.18.1.2"), { address: "192.0.2.2" });
  t.true(routesOf(site).includes("198.18.0.2/32 via 192.0.2.1 dev net1 table 40 metric 20"));
  t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 203.0.113.1"), "accept");
  t.is(verdict(site, "output", "- 10.9.0.5 > net1 203.0.113.1"), "reject");
});

test("what user space cannot do is a problem, and stays closed", (t) => {
  const resources = [
    ipsecSite("lazy", { ...subnets, mode: "route" }),
    ipsecSite("cloud", everything, { type: "VTI-based", remote: "198.18.1.2" }),
    ipsecSite("host", { conn_type: "transport" }, { remote: "198.18.2.2" }),
  ];
  t.deepEqual(resolve(t, resources).told, []);
  const site = resolve(t, resources, { esp: "userspace" });
  const expected = [/cannot wait for traffic/, /cannot be told from IpsecSite\/lazy/, /cannot use transport mode/];
  t.deepEqual(
    site.problems.map(({ code, severity }) => `${code} ${severity}`),
    ["warning", "error", "error"].map((severity) => `ipsec-limited ${severity}`),
  );
  expected.forEach((pattern, index) => t.regex(site.told[index], pattern));
  t.deepEqual(
    site.ipsec.tunnels.map(({ name, children }) => [name, children[0].startAction]),
    [["lazy", "start"]],
  );
  t.is(verdict(site, "output", "- 192.0.2.2 > net1 198.18.2.2"), "reject");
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
