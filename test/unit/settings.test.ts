import test from "ava";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";

const clean = `wans:
  net1:
    nextHop: 192.0.2.1
    metric: 1
    uploadKbps: 100000
    track: { targets: [203.0.113.1] }
  net2: { nextHop: 192.0.2.129, metric: 2, name: lte }
lans: [net3]
slices:
  red: { interface: net0 }
allowInput: [{ port: 22, protocol: tcp }]
`;

test("settings as people save them give the same result as clean ones", (t) => {
  // The origin knows the lines, which differ.
  const read = (text) => {
    const { value, problems } = parseSettings(text, "s");
    return { value: { ...value, origin: undefined }, problems };
  };
  const expected = read(clean);
  t.like(expected, {
    problems: [],
    value: { lans: ["net3"], wans: [{ device: "net1", uploadKbps: 100_000 }, { name: "lte" }] },
  });
  const variants = [
    clean.replaceAll("\n", "\r\n"),
    `---\n# nothing\n---\n${clean}---\n`,
    clean.replace("100000", '"100000"').replace("22", "'22'"),
    clean.replace("wans", "WANs").replaceAll("nextHop", "nexthop").replace("tcp", "TCP"),
    clean.replace("[net3]", "net3").replace("[203.0.113.1]", "203.0.113.1"),
    `${clean}kernel:\n`,
  ];
  for (const text of variants) t.deepEqual(read(text), expected);
});

test("a mistake in the settings names the line, the field, what was expected and a near miss", (t) => {
  const cases = [
    [clean.replace("metric: 1", "metrc: 1"), 's:4: wans.net1.metrc: unknown key. Did you mean "metric"?'],
    [
      clean.replace("metric: 1", "metric: 1.5"),
      "s:4: wans.net1.metric: expected a whole number from 1 to 256, got 1.5.",
    ],
    [
      clean.replace("100000", "100M"),
      's:5: wans.net1.uploadKbps: expected a whole number from 8 to 100000000, got "100M".',
    ],
    [
      clean.replace("203.0.113.1", "203.0.113.1, 010.0.0.1"),
      's:6: wans.net1.track.targets[1]: expected an IP address or a host name, got "010.0.0.1".',
    ],
    [clean.replace("tcp", "tpc"), 's:11: allowInput[0].protocol: expected one of tcp, udp, got "tpc".'],
    [clean.replace("[net3]", "[net1]"), "s:8: lans[0]: net1 is also under wans. Give it one role."],
    [
      clean.replace("targets:", "reliability: 2, targets:"),
      "s:6: wans.net1.track.reliability: expected at most the number of targets, 1.",
    ],
    [clean.replace("metric: 1", "metric: 1\n    Metric: 2"), "this key stands twice"],
    [clean.replace("net2:", '"a b":'), "s:7: wans.a b: expected a device name"],
    [`${clean}engine: builtin\n`, "s:12: engine: unknown key. Remove it, and choose the engine with the flag --engine"],
    [
      "wans: { net1: { adaptive: { minPercent: 10% } } }",
      's:1: wans.net1.adaptive.minPercent: expected a whole number from 1 to 99, got "10%".',
    ],
    [`${clean}colour: red\n`, "s:12: colour: unknown key. Expected one of: wans, lans,"],
    [
      `${clean}kernel: { sliceMarkMask: 0xffff }\n`,
      "kernel.sliceMarkMask: expected a mask that shares no bit with wanMarkMask",
    ],
    [clean.replace("    metric: 1", "\tmetric: 1"), "s:4: expected YAML or JSON"],
    ["a: &a [*a]", "aliases"],
    ["- net1", "s:1: expected a mapping of keys to values, got a list."],
  ];
  for (const [text, message] of cases) {
    const { value, problems } = parseSettings(text, "s");
    t.is(value, undefined);
    t.true(problems[0].message.includes(message), problems[0].message);
  }
});

test("a quoted string may go on at any column, as kubectl allows, and an unclosed one is still refused", (t) => {
  const { documents, problems } = parseDocuments(`spec:\n  config: '{\n"a": 1\n  }'\n  other: "x\ny"\nlast: 1\n`, "s");
  t.deepEqual([documents[0].value.spec, problems], [{ config: '{ "a": 1 }', other: "x y" }, []]);
  t.is(documents[0].locate(["last"]), "s:7");
  t.regex(parseDocuments("a: 'x\nb: 'y'\n", "s").problems[0].message, /^s:1: .*Missing closing/);
  t.regex(parseDocuments("a: 'x\n---\nb: y'\n", "s").problems[0].message, /^s:1: .*Missing closing/);
});

test("what follows an unindented quoted string is read as usual, and a later mistake is reported at its own line", (t) => {
  const text = [
    "a:",
    "  - b: 'it''s",
    "here' # a comment",
    "    c: |",
    "      'not",
    "      quoted",
    '    d: [{ e: "x\\"',
    'y", f: 1 }, 2]',
    "    g: plain",
    "      text",
    "---",
    "h: 1",
    "",
  ].join("\n");
  const first = { a: [{ b: "it's here", c: "'not\nquoted\n", d: [{ e: 'x" y', f: 1 }, 2], g: "plain text" }] };
  for (const lineEnd of ["\n", "\r\n"]) {
    const { documents, problems } = parseDocuments(text.replaceAll("\n", lineEnd), "s");
    t.deepEqual([documents.map(({ value }) => value), problems], [[first, { h: 1 }], []]);
    t.is(documents[0].locate(["a", 0, "g"]), "s:9");
  }
  t.regex(parseDocuments(`${text}h: 2\n`, "s").problems[0].message, /^s:13: .*this key stands twice/);
});

test("a wrong threshold is one problem, and says nothing of a recovery that was not written", (t) => {
  const { problems } = parseSettings("paths: { quality: { lossPercent: 0 } }", "s");
  t.is(problems.length, 1);
  t.regex(problems[0].message, /paths\.quality\.lossPercent: expected/);
});
