// Inputs that are past a limit.
import { limits } from "../../native/parsing/limits.ts";
import { sdewan } from "./offline.ts";

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const lines = (count, make) => times(count, make).join("\n");
const filled = (piece) => piece.repeat(Math.floor((limits.fileBytes - 100) / piece.length));
const json = JSON.stringify;
const nfn = (text) => `k8s.plugin.opnfv.org/nfn-network=${json(text)}`;

/** As JSON, since a value so deep cannot be written out. */
export const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);

const bomb = (first, next) =>
  `a0: &a0 ${first}\n${lines(30, (level) => `a${level + 1}: &a${level + 1} ${next(Array(9).fill(`*a${level}`))}`)}`;
const reach = (count, slice) => times(count, (port) => ({ service: slice, port: port + 1, to: "10.1.0.9:80" }));

const anyFile = {
  size: [/8 MiB/, () => "#".repeat(limits.fileBytes + 1)],
  lines: [/500,000 lines/, () => filled("\n")],
};

const anyYaml = {
  ...anyFile,
  tokens: [/1,000,000 keys/, () => `[${filled("a,")}]`],
  "wrong escapes": [/1,000,000 keys/, () => `a: "${"\\q".repeat(limits.fileTokens)}"`],
  documents: [/50,000 documents/, () => "---\n".repeat(200_000)],
  brackets: [/100 deep/, () => nested(400_000)],
  dashes: [/100 deep/, () => "- ".repeat(400_000)],
  "nesting by aliases": [/100 deep/, () => `- &a0 []\n${lines(500, (level) => `- &a${level + 1} [*a${level}]`)}`],
  "alias bomb": [/aliases written out.*1,000,000/, () => bomb("[x]", (aliases) => `[${aliases}]`)],
  "merge bomb": [/aliases written out.*1,000,000/, () => bomb("{ x: 1 }", (aliases) => `{ <<: [${aliases}] }`)],
  "long text repeated": [/aliases written out.*8 MiB/, () => `- &a ${"x".repeat(500_000)}\n${"- *a\n".repeat(90)}`],
};

/** By the flag that names the file: what the refusal says, and the file's text. */
export const excessiveFiles = {
  config: {
    ...anyYaml,
    WANs: [/60 WANs, got 61/, () => `wans:\n${lines(61, (number) => `  w${number}: {}`)}`],
    LANs: [/1,000 LANs/, () => json({ lans: times(1001, (number) => `l${number}`) })],
    rules: [/5,000 rules/, () => `rules:\n${"- policy: default\n".repeat(5001)}`],
    policies: [/5,000 policies/, () => `policies:\n${lines(5001, (number) => `  p${number}: { members: [] }`)}`],
    targets: [/16 targets/, () => json({ wans: { net1: { track: { targets: times(17, (n) => `192.0.2.${n}`) } } } })],
    "reach of a slice": [/250 entries/, () => json({ slices: { red: { reach: reach(251, "red") } } })],
    "reach in all": [
      /4,000 entries/,
      () => json({ slices: Object.fromEntries(times(17, (n) => [`s${n}`, { reach: reach(236, `s${n}`) }])) }),
    ],
  },
  resources: {
    ...anyYaml,
    "lists of lists": [/100 deep/, () => '{"kind":"List","items":['.repeat(5000) + "]}".repeat(5000)],
    values: [/100,000 values/, () => json(sdewan("CNFRoute", "wide", { dst: Array(100_001).fill(0) }))],
  },
  annotations: {
    ...anyFile,
    annotations: [/50,000 annotations/, () => lines(50_001, (number) => `a${number}=""`)],
    escapes: [/256 KiB/, () => `a="${filled("\\x41")}"`],
    length: [/256 KiB/, () => nfn(`[${" ".repeat(limits.annotationBytes)}]`)],
    nesting: [/100 deep/, () => nfn(nested(100_000))],
    values: [/100,000 values/, () => nfn(json({ interface: [{ ipAddress: Array(120_000).fill(0) }] }))],
    devices: [/1,000 devices/, () => nfn(json({ interface: Array(50_000).fill({}) }))],
    "Multus's list": [/1,000 devices/, () => `k8s.v1.cni.cncf.io/networks="${"a,".repeat(1001)}"`],
  },
  mwan3: {
    ...anyFile,
    words: [/1,000,000 words/, () => filled("a ")],
    sections: [/50,000 sections/, () => filled("c a;")],
    rules: [/5,000 rules/, () => "config rule\noption use_policy default\n".repeat(5001)],
    interfaces: [/1,000 interfaces/, () => "config interface\n".repeat(1001)],
  },
};

/** A command to run Node under, which ends it past this much heap or processor time. Others' load adds to neither. */
export function capped(heapMiB, seconds) {
  return ["prlimit", "--core=0", `--cpu=${seconds}`, "env", `NODE_OPTIONS=--max-old-space-size=${heapMiB}`];
}

export const excesses = ({ problems }) => problems.filter(({ code }) => code === "limit-exceeded");
