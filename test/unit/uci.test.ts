import test from "ava";
import fc from "fast-check";
import { parseUci, UciError } from "../../cnf/uci/syntax.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { networkWith, sdewan, siteFrom } from "../support/offline.ts";

const plain = (text) =>
  parseUci(text).map(({ type, name, options }) => [
    type,
    name,
    Object.fromEntries([...options].map(([key, values]) => [key, values.map((value) => value.text)])),
  ]);

test("quotes, escapes, comments, continuations and short keywords read as uci reads them", (t) => {
  const text = String.raw`p mwan3
c 'rule' "one" # a comment
  o a 'it'\''s \n'
  o b "x\"y\n"z\ w
  option c ab#cd
  option d 'two
lines' ; option e con\
tinued
  option "f" "joi\
ned"
  option g ''
config rule`;
  const expected = [
    ["rule", "one", { a: ["it's \\n"], b: ['x"ynz w'], c: ["ab"], d: ["two\nlines"], e: ["continued"], f: ["joined"] }],
    ["rule", "@rule[1]", {}],
  ];
  t.deepEqual(plain(text), expected);
  t.deepEqual(plain(text.replaceAll("\n", "\r\n")), expected);
  t.is(parseUci(text)[1].line, 12);
});

test("repeated options, lists and sections merge as in uci", (t) => {
  const text =
    "config a x\noption o 1\noption o 2\noption l 1\nlist l 2\nlist r 1\noption r 2\nconfig a y\nconfig a x\noption late 1";
  t.deepEqual(plain(text), [
    ["a", "x", { o: ["2"], l: ["1", "2"], r: ["2"], late: ["1"] }],
    ["a", "y", {}],
  ]);
});

test("what uci refuses is refused with its line, and nothing else is ever thrown", (t) => {
  const cases = {
    "\noption a 1": /in no section/,
    "config a\nopton a 1": /Did you mean "option"/,
    "config a\nconfig a my-name": /letters, digits and _/,
    "config a\noption a 'x\n": /never closed/,
    'config a\noption a "x\n': /never closed/,
    "config a\noption a 1 2": /too many words/,
    "config a x\nconfig b x": /already the a at line 1/,
  };
  for (const [text, message] of Object.entries(cases)) t.is(t.throws(() => parseUci(text), { message }).line, 2);
  const noise = fc
    .array(
      fc.constantFrom("config ", "option ", "list ", "a", "'", '"', "\\", "\n", "\r", "#", ";", " ", "\u00a0", "é"),
    )
    .map((parts) => parts.join(""));
  const onlyOwnErrors = (text) => {
    try {
      return Array.isArray(parseUci(text));
    } catch (error) {
      return error instanceof UciError;
    }
  };
  fc.assert(fc.property(noise, onlyOwnErrors), { seed: 1, numRuns: 3000 });
});

test("characters from a web page, and uci's other formats, are named", (t) => {
  const cases = [
    ["config a\n\u00a0\u00a0option b 1", /no-break space \(U\+00A0\)/],
    ["config a\n\u00a0", /no-break space/],
    ["config a\noption\u00a0b 1", /no-break space/],
    ["config a\noption b\u00a0'1'", /no-break space/],
    ["config a\noption b 1 \u202f", /no-break space \(U\+202F\)/],
    ["config a\nconfig interface\u00a0'wan'", /no-break space/],
    ["config a\nconfig interface 'wan'\u00a0", /no-break space/],
    ["config a\npackage mwan3\u00a0", /no-break space/],
    ["config a\n\u2003option b 1", /typographic space \(U\+2003\)/],
    ["config a\n\ufeffconfig b", /invisible character \(U\+FEFF\)/],
    ["config a\nconfig b \u2018wan\u2019", /curly quote/],
    [
      "\nmwan3.globals=globals\nmwan3.globals.mmx_mask='0x3F00'",
      /output of "uci show". Give the output of "uci export"/,
    ],
    ["\nroot@OpenWrt:~# uci show\nmwan3.@rule[0]=rule", /output of "uci show"/],
    ["config a\nnetwork.wan.password='secret'", /^(?!.*secret).*uci show/],
    ["\nuci set mwan3.wan.enabled=1", /list of uci commands/],
  ];
  for (const [text, message] of cases) t.is(t.throws(() => parseUci(text), { message }).line, 2);
  t.is(parseUci("config a # b\u00a0c\noption d 'e\u00a0f'").length, 1);
});

const annotations = downwardApi({
  "k8s.plugin.opnfv.org/nfn-network": {
    interface: [
      { name: "fibre-uplink", interface: "net1", gwipaddress: "192.0.2.1" },
      { name: "lte", interface: "net2", gwipaddress: "192.0.2.129" },
      { name: "office", interface: "net0" },
    ],
  },
});

const good = `config interface 'fibre_uplink'
	option enabled '1'
	list track_ip '203.0.113.1'
	option interval '0.5'
	option timeout '0.2'
config member 'first'
	option interface 'fibre_uplink'
config policy 'main'
	list use_member 'first'
config rule 'web'
	option proto 'tcp'
	option dest_port '443'
	option use_policy 'main'
`;

const read = (t, mwan3, more = {}) => siteFrom(t, { annotations, mwan3, ...more });

test("a section gets mwan3's defaults, and an interface finds its device by its network", (t) => {
  const { multiWan, problems } = read(
    t,
    `${good.replace(/\toption (interval|timeout).*\n/g, "")}\toption sticky 1\nconfig interface lte\n`,
  );
  t.like(multiWan.wans, [
    {
      name: "fibre_uplink",
      device: "net1",
      tracking: {
        pace: "mwan3",
        intervalMs: 10_000,
        failureIntervalMs: 10_000,
        timeoutMs: 4000,
        down: 5,
        up: 5,
        count: 1,
        reliability: 1,
        size: 56,
        ttl: 60,
      },
    },
    { name: "lte", enabled: false },
  ]);
  t.like(multiWan.rules, [
    { sticky: { timeoutSeconds: 600 }, target: { lastResort: "unreachable", members: [{ metric: 1, weight: 1 }] } },
  ]);
  t.like(problems, [{ code: "tracking-slow", severity: "warning" }]);
});

test("the CNF chart's file, with no target or member, leaves the LAN a LAN and gets fast tracking", (t) => {
  const section = (name) =>
    `config interface '${name}'\n option enabled '1'\n option family 'ipv4'\n option reliability '2'\n option interval '5'\n option failure_loss '20'\n`;
  const { multiWan, roles, problems } = read(
    t,
    `config globals 'globals'\n option mmx_mask '0x3F00'\n option local_source 'lan'\n${["net1", "net2", "net0"].map(section).join("")}`,
  );
  t.deepEqual([roles.wans, roles.lans, problems], [["net1", "net2"], ["net0"], []]);
  t.like(multiWan.wans[0].tracking, { targets: ["192.0.2.1"], intervalMs: 200 });
});

test("a mistake that mwan3 swallows is a problem that names its line", (t) => {
  const cases = [
    [
      good.replace("option interval '0.5'", "option reliability 2"),
      /^mwan3:4: reliability: expected at most the number of track_ip, 1/,
    ],
    [
      good.replace("option interface 'fibre_uplink'", "option interface fibre_uplnk"),
      /^mwan3:7: interface: there is no interface section fibre_uplnk.*Did you mean "fibre_uplink"/,
    ],
    [good.replace("'tcp'", "'all'"), /^mwan3:12: dest_port: ports need the protocol tcp or udp/],
    [
      good.replace("use_member 'first'", "use_member frist"),
      /^mwan3:9: use_member\[0\]: there is no member frist\. Did you mean "first"/,
    ],
    [good.replace("use_policy 'main'", "use_policy mian"), /^mwan3:13: use_policy: there is no policy mian/],
    [good.replace("\toption use_policy 'main'\n", ""), /^mwan3:10: use_policy: expected a policy's name/],
    [good.replace("'443'", "'443:80'"), /^mwan3:12: dest_port: expected ports such as/],
    [good.replace("interval", "intervall"), /^mwan3:4: intervall: unknown key\. Did you mean "interval"/],
    [good.replace("203.0.113.1", "203.0.113.300"), /^mwan3:3: track_ip: expected an IP address or a host name/],
    [good.replace("203.0.113.1", "2001:db8::1"), /^mwan3:3: track_ip\[0\]: expected an ipv4 address/],
    [`${good}\toption ipset video\n`, /^mwan3:14: ipset: there is no set video/],
    [
      `${good}\toption src_iface offfice\n`,
      /^mwan3:14: src_iface: there is no interface or network offfice.*Did you mean "office"/,
    ],
    [`${good}config globals g\n option mmx_mask 0xff0000\n`, /^mwan3:15: mmx_mask: expected no bit of/],
    [`${good}config rules r\n`, /^mwan3:14: unknown type of section, "rules".*Did you mean "rule"/],
  ];
  t.deepEqual(read(t, good).problems, []);
  for (const [text, message] of cases) {
    const { problems, roles } = read(t, text);
    t.regex(problems[0].message, message);
    t.deepEqual([problems[0].severity, roles.wans], ["error", ["net1", "net2"]]);
  }
  t.deepEqual(
    read(t, cases[2][0]).multiWan.rules[0].match.protocols,
    [6, 17],
    "ports are not dropped, as they are in mwan3",
  );
});

test("a bad edit keeps that section's last good version, and the others' edits apply", (t) => {
  const { sources } = read(t, good);
  const { multiWan, problems } = read(t, good.replace("'443'", "'https'").replace("'0.5'", "'0.3'"), { sources });
  t.like(multiWan, {
    wans: [{ tracking: { intervalMs: 300 } }],
    rules: [{ match: { destinationPorts: { ranges: [[443, 443]] } } }],
  });
  t.regex(problems[0].message, /last good version/);
  t.is(read(t, `${good}'`, { sources }).multiWan.rules.length, 1);
});

test("settings win over the mwan3 file, and that over the resources", (t) => {
  const config = `
wans: { net1: { track: { pace: steady, down: 7 } }, net2: }
policies: { main: { members: [{ wan: lte }] } }
rules: [{ name: own, policy: main }]
kernel: { wanMarkMask: 0xf0 }`;
  const rule = (name) => sdewan("Mwan3Rule", name, { policy: "main" });
  const resources = [rule("web"), rule("last"), sdewan("Mwan3Policy", "main", { members: [{ network: "office" }] })];
  const { multiWan, claim, roles } = read(t, `${good}config globals g\n option mmx_mask 0x700`, { config, resources });
  t.deepEqual(
    multiWan.rules.map(
      ({ name, place, target }) => `${name} ${place.replace(/.*\/|:.*/g, "")} ${target.members[0].wan.device}`,
    ),
    ["own settings.yaml net2", "web mwan3 net2", "last all.yaml net2"],
  );
  t.like(multiWan.wans[0].tracking, { pace: "steady", targets: ["203.0.113.1"], intervalMs: 200, down: 7 });
  t.deepEqual([claim.wanMarkMask, roles.lans], [0xf0, ["net0"]]);
});

test("what no rule matches prefers the main table's default route, as under mwan3", (t) => {
  const network = networkWith({ net1: ["192.0.2.2/25"], net2: ["192.0.2.130/25"] }, [
    { family: 4, device: "net2", via: "192.0.2.129" },
  ]);
  t.deepEqual(
    read(t, good, { network }).multiWan.defaultPolicy.members.map(({ wan, metric }) => `${wan.device} ${metric}`),
    ["net2 1", "net1 2"],
  );
});

test("rules past the limit are refused by name", (t) => {
  const { multiWan, problems } = read(t, Array(5001).fill("config rule\n option use_policy default\n").join(""));
  t.deepEqual([multiWan.rules.length, problems.map(({ code }) => code)], [0, ["limit-exceeded"]]);
});
