// The layout as YAML, which people may edit.
import { Document, isMap, isNode, isScalar, isSeq, parseAllDocuments, visit, type Node } from "yaml";
import * as z from "zod";
import { parseTarget } from "../../cnf/tracking/targets.ts";
import { Failure } from "../../native/errors/failure.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { decode } from "../../native/parsing/decode.ts";
import * as field from "../../native/parsing/fields.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";
import { dscpClasses } from "../../tc/profile.ts";
import { smallestBlockLength } from "./blocks.ts";
import { isSiteName, layoutFaults, siteAddressForm, type Fault } from "./layout-rules.ts";
import type { Draft } from "./layout.ts";

const shownFaults = 10;

const siteName = field.parsedText("a name in lower-case letters, digits and -", (text) =>
  isSiteName(text) ? text : undefined,
);
const serverPort = field.wholeNumber(1024, 65_534);
const qos = z.object({
  ceilingKbps: field.rateKbps,
  guaranteedKbps: field.rateKbps,
  priority: field.wholeNumber(0, 7),
  dscpClass: z.enum(dscpClasses),
});
// A YAML tool may save a time in another spelling. A changed mark would revoke the pair's keys again.
const mark = z.string().transform((text) => {
  const timeMs = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d+(Z|[+-]\d\d:\d\d)$/.test(text) ? Date.parse(text) : NaN;
  return Number.isNaN(timeMs) ? text : new Date(timeMs).toISOString();
});
const pairs = z
  .array(z.object({ server: siteName, client: siteName, port: serverPort, revokedAt: mark.optional() }))
  .default([]);

// The settings have no defaults, so that a lost line cannot drop a ceiling.
const layoutSchema = z.object({
  slice: field.objectName,
  namespace: field.objectName,
  subnet: field.ipv4Subnet,
  blockLength: field.wholeNumber(17, smallestBlockLength),
  type: z
    .enum(["openvpn", "wireguard"])
    .transform((type) => (type === "openvpn" ? undefined : type))
    .optional(),
  protocol: z.enum(["udp", "tcp"]),
  firstPort: serverPort,
  days: field.wholeNumber(1, 36_500),
  qos,
  relay: siteName.optional(),
  sites: z.array(
    z.object({
      name: siteName,
      addresses: z.array(field.parsedText(siteAddressForm, parseTarget)).default([]),
      block: field.ipv4Subnet.optional(),
      qos: qos.partial().optional(),
    }),
  ),
  pairs,
  removed: z.array(z.object({ name: siteName, block: field.ipv4Subnet.optional(), pairs })).default([]),
});

function refusalOf(problems: readonly Pick<Problem, "message">[]): Failure {
  const lines = problems.slice(0, shownFaults).map(({ message }) => message);
  if (problems.length > shownFaults) lines.push(`There are ${problems.length - shownFaults} more.`);
  return new Failure(
    [...lines, "Correct the layout. If you delete it, pair makes it again from the sites' folders."].join("\n"),
  );
}

/** Throws if there are faults, with the file and line of each. */
export function refuseFaults(faults: readonly Fault[], origin: Origin): void {
  if (faults.length > 0)
    throw refusalOf(faults.map(({ path, message }) => problemAt("value-invalid", origin, path, message)));
}

/** Parses and checks the layout of `slice`. Throws a Failure that names the line of each fault. */
export function parseLayout(text: string, file: string, slice: string): { draft: Draft; origin: Origin } {
  const { documents, problems } = parseDocuments(text, file);
  if (problems.length > 0) throw refusalOf(problems);
  const [document, second] = documents;
  if (!document) throw refusalOf([{ message: `${file}: it is empty.` }]);
  if (second) throw refusalOf([{ message: `${second.locate([])}: expected one YAML document, and this is a second.` }]);
  const origin = { object: `File/${file}`, locate: document.locate };
  const decoded = decode(layoutSchema, document.value, origin, "refuse");
  if (!decoded.value) throw refusalOf(decoded.problems);
  // A key with no value must not hide the slice's own figure.
  const draft = JSON.parse(JSON.stringify(decoded.value)) as Draft;
  if (draft.slice !== slice)
    refuseFaults([{ path: ["slice"], message: `expected ${slice}, as the file's name says.` }], origin);
  refuseFaults(layoutFaults(draft), origin);
  return { draft, origin };
}

const heading = ` The layout of a slice, in YAML. \`slicegate pair\` writes the sites' folders from it. It holds no secret.
 You may edit the addresses, qos, relay and days. Then run \`slicegate pair\` with only --slice and --out.
 Blocks and ports never move. To add or remove a site, use --add or --remove.`;

/** The nodes that can hold a comment, by a name that stays the same when sites come and go. */
function commentPlaces({ contents }: Document): Map<string, Node> {
  const places = new Map<string, Node>();
  const walk = (node: unknown, place: string): void => {
    if (isNode(node)) places.set(place, node);
    for (const { key, value } of isMap(node) ? node.items : []) {
      if (!isScalar(key)) continue;
      const name = `${place}/${String(key.value).toLowerCase()}`;
      places.set(`${name}:`, key);
      walk(value, name);
    }
    for (const item of isSeq(node) ? node.items : []) {
      const names = isMap(item) ? ["name", "server", "client"].map((key) => String(item.get(key))) : [String(item)];
      walk(item, `${place}/${names.join()}`);
    }
  };
  walk(contents, "");
  return places;
}

function copyComments(from: Document, to: Document): void {
  if (from.errors.length > 0) return;
  to.commentBefore = from.commentBefore;
  to.comment = from.comment;
  const places = commentPlaces(to);
  for (const [place, { comment, commentBefore }] of commentPlaces(from)) {
    const node = places.get(place);
    if (node) Object.assign(node, { comment, commentBefore });
  }
}

/** Returns the layout's text, with a line for each site and pair. The comments of `previous` are kept. */
export function formatLayout(layout: Draft, previous: string = ""): string {
  const unlessEmpty = <Item>(items: Item[]): Item[] | undefined => (items.length > 0 ? items : undefined);
  const { slice, namespace, subnet, blockLength, type, protocol, firstPort, days, qos, relay } = layout;
  const document = new Document(
    {
      ...{ slice, namespace, subnet, blockLength, type, protocol, firstPort, days, qos, relay },
      sites: layout.sites.map((site) => ({
        name: site.name,
        addresses: unlessEmpty(site.addresses),
        block: site.block,
        qos: site.qos,
      })),
      pairs: unlessEmpty(layout.pairs),
      removed: unlessEmpty(
        layout.removed.map(({ name, block, pairs }) => ({ name, block, pairs: unlessEmpty(pairs) })),
      ),
    },
    // `compat` quotes what a YAML 1.1 tool would save as something else, such as a time or a site named "no".
    { aliasDuplicateObjects: false, compat: "yaml-1.1" },
  );
  visit(document, {
    Map(key, node) {
      if (typeof key === "number" && !node.has("pairs")) node.flow = true;
    },
  });
  document.commentBefore = heading;
  const former = parseAllDocuments(previous.replace(/\r\n?/g, "\n")).find(({ contents }) => isMap(contents));
  if (former) copyComments(former, document);
  return document.toString({ lineWidth: 0 });
}
