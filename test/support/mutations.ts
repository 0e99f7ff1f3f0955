// Hostile versions of valid inputs, for fast-check.
import { createContext, Script } from "node:vm";
import fc from "fast-check";

/** `PROPERTY_SEED=7 PROPERTY_EFFORT=50` searches elsewhere, and for longer. */
export function runs(count) {
  const { PROPERTY_SEED: seed = 1, PROPERTY_EFFORT: effort = 1 } = process.env;
  return { seed: Number(seed), numRuns: count * Number(effort) };
}

/** Unlike fast-check's own numbers, it does not favour the start. */
const share = fc.noBias(fc.nat(999_999)).map((number) => number / 1e6);
const marks = [
  ..."\0\n\r\t \"'\\#;:,=<>[]{}&*!|-?%@./\x7f\xff",
  "\\x",
  "\\u",
  "\\U",
  "__proto__",
  "-1",
  "1e999",
  "---\n",
];

const edit = fc.record({
  at: share,
  cut: fc.oneof(fc.nat(1), fc.nat(40), fc.constant(Infinity)),
  put: fc.oneof(
    fc.constantFrom("", ...marks).map((mark) => Buffer.from(mark, "latin1")),
    fc.uint8Array({ maxLength: 4 }),
    fc.record({ from: share, length: fc.nat(60) }),
  ),
  overwrites: fc.boolean(),
});

/** A few edits of bytes: cuts, marks, random bytes, and pieces from elsewhere in them. */
export const edits = fc.array(edit, { minLength: 1, maxLength: 4 });

export function applyEdits(original, list) {
  return list.reduce((bytes, { at, cut, put, overwrites }) => {
    const [start, from] = [at, put.from].map((part) => Math.floor(part * bytes.length));
    const piece = put instanceof Uint8Array ? put : bytes.subarray(from, from + put.length);
    return Buffer.concat([bytes.subarray(0, start), piece, bytes.subarray(start + (overwrites ? piece.length : cut))]);
  }, Buffer.from(original));
}

/** Edited samples, and now and then random bytes. */
export function mutated(samples) {
  const edited = fc.tuple(fc.constantFrom(...samples), edits).map(([sample, list]) => applyEdits(sample, list));
  const noise = fc.uint8Array({ maxLength: 200, size: "max" }).map((bytes) => Buffer.from(bytes));
  return fc.oneof({ arbitrary: edited, weight: 5 }, { arbitrary: noise, weight: 1 });
}

/** A sample with one piece repeated, and perhaps no end: what makes a regular expression backtrack. */
export function pumped(samples) {
  const length = fc.oneof(fc.integer({ min: 1, max: 2 }), fc.noBias(fc.integer({ min: 3, max: 50 })));
  return fc
    .tuple(fc.constantFrom(...samples), fc.oneof(share, share, fc.constant(0)), length, fc.boolean())
    .map(([sample, at, size, hasEnd]) => {
      const bytes = Buffer.from(sample);
      const start = Math.floor(at * bytes.length);
      const [head, piece] = [bytes.subarray(0, start), bytes.subarray(start, start + size)];
      const build = (total) =>
        Buffer.concat([head, Buffer.alloc(total, piece), bytes.subarray(hasEnd ? start : Infinity)]);
      return { piece: piece.toString(), start, hasEnd, build };
    });
}

const oddValues = [
  null,
  "",
  " ",
  0,
  -1,
  0.5,
  2 ** 53,
  true,
  [],
  [[]],
  [null],
  {},
  { toString: 1 },
  "__proto__",
  "a\nb",
];

function placesIn(value) {
  if (typeof value !== "object" || value === null) return [];
  return Object.keys(value).flatMap((key) => [[value, key], ...placesIn(value[key])]);
}

/** A JSON value in which a few fields are gone, hold something odd, or hold another field's value. */
export function reshaped(sample) {
  const change = fc.tuple(share, fc.oneof(fc.constantFrom(undefined, ...oddValues), fc.record({ from: share })));
  return fc.array(change, { minLength: 1, maxLength: 3 }).map((changes) => {
    const copy = structuredClone(sample);
    for (const [at, put] of changes) {
      const places = placesIn(copy);
      const [[holder, key] = [{}], [source, name] = [{}]] = [at, put?.from].map(
        (part) => places[Math.floor(part * places.length)],
      );
      holder[key] = structuredClone(name === undefined ? put : source[name]);
    }
    return JSON.parse(JSON.stringify(copy));
  });
}

const [call, context] = [new Script("work()"), createContext()];

/** Throws if the work hangs or takes more processor time than `mostMs`, which other tests' load does not add to. */
export function promptly(work, mostMs = 3000) {
  const before = process.cpuUsage();
  call.runInContext(Object.assign(context, { work }), { timeout: 20 * mostMs });
  const { user, system } = process.cpuUsage(before);
  if (user + system > mostMs * 1000) throw new Error(`it took ${Math.round((user + system) / 1000)} ms`);
}
