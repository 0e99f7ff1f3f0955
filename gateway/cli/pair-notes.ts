// What the user must know or do after a run of `pair`.
import { dirname } from "node:path";
import { distinct } from "../../native/collections/diff.ts";
import { roomLeft } from "../pair/blocks.ts";
import type { FleetPlan } from "../pair/fleet.ts";
import { hasSite, maxSites, type Layout } from "../pair/layout.ts";
import type { FleetRequest } from "../pair/request.ts";
import type { FileChange } from "../pair/transaction.ts";
import { counted } from "./output.ts";

function typeName({ type }: Pick<Layout, "type">): string {
  return type === "wireguard" ? "WireGuard" : "OpenVPN";
}

/** Kubernetes allows this for one Secret. */
const secretBytes = 2 ** 20;
const lastNodePort = 32_767;
const littleRoom = 16;

function some(names: readonly string[]): string {
  return names.length > 6 ? `${names.slice(0, 5).join(", ")} and ${names.length - 5} more` : names.join(", ");
}

function notesOnKeys(
  { before, layout, repaired, away, writes }: FleetPlan,
  { revoke, renew, sites }: FleetRequest,
): (string | false)[] {
  const repairs = repaired.map(({ server, client }) => `${server} with ${client}`);
  const hasNewType = before !== undefined && before.type !== layout.type;
  const hasNewTunnels = hasNewType || (before !== undefined && before.protocol !== layout.protocol);
  const withoutKeys = distinct(writes.map(({ file }) => dirname(file))).filter((site) => away.has(site));
  return [
    withoutKeys.length > 0 &&
      `The Secrets of ${some(withoutKeys)} are not here. Keep the ones that are at the sites. If those are lost, use --renew.`,
    revoke === true &&
      (renew ?? sites) !== undefined &&
      "A site ends the earlier keys as soon as it has its new files. Each pair is then down until both ends have theirs.",
    !revoke &&
      renew !== undefined &&
      "The earlier keys work until both ends of a pair have the new ones. If they were stolen, run this again with --revoke.",
    hasNewTunnels &&
      `Each pair has new keys for ${hasNewType ? typeName(layout) : layout.protocol}, and is down from when one end has them until both have.`,
    !hasNewTunnels &&
      repairs.length > 0 &&
      `These pairs have new keys, as their Secrets were not here, or out of date: ${some(repairs)}.`,
  ];
}

function notesOnSites(
  { before, layout }: FleetPlan,
  { remove = [], add, sites, relay }: FleetRequest,
): (string | false)[] {
  const { slice } = layout;
  const hasGrown = (add ?? sites) !== undefined;
  const alone = layout.sites.filter(({ name }) => !layout.pairs.some((pair) => hasSite(pair, name)));
  const undialled = layout.sites.filter(({ addresses }) => addresses.length === 0);
  const room = Math.min(roomLeft(layout), maxSites - layout.sites.length);
  return [
    remove.length > 0 && `Each peer cuts ${some(remove)} off within seconds of getting its new files, and not before.`,
    alone.length > 0 && `These sites are now paired with no other: ${some(alone.map(({ name }) => name))}.`,
    hasGrown &&
      undialled.length > 1 &&
      layout.relay === undefined &&
      "Sites with no address are not paired with each other. With --relay, they reach each other through a site that has one.",
    layout.relay !== undefined &&
      (hasGrown || relay !== undefined) &&
      `${layout.relay} relays only if its own settings allow it:\n  slices: { ${slice}: { transit: true } }`,
    before?.relay !== undefined && layout.relay === undefined && "The slice now has no relay. Name one with --relay.",
    hasGrown &&
      layout.firstPort <= lastNodePort &&
      layout.pairs.some(({ port }) => port >= lastNodePort) &&
      `Some ports are above ${lastNodePort}, which a NodePort Service cannot have. Give those servers a WAN or a load balancer.`,
    hasGrown && room < littleRoom && `The slice has room for ${counted(room, "more site")}.`,
  ];
}

function noteOnSize({ writes }: FleetPlan): string | false {
  const bytes = new Map<string, number>();
  for (const { file, text = "" } of writes) bytes.set(dirname(file), (bytes.get(dirname(file)) ?? 0) + text.length);
  const large = [...bytes].filter(([site, size]) => site !== "." && size > secretBytes).map(([site]) => site);
  return (
    large.length > 0 &&
    `The files of ${some(large)} exceed the 1 MiB of a Kubernetes Secret, so they do not fit the chart's pairSecret. ` +
      "Run that gateway on a plain host."
  );
}

export function notesOn(plan: FleetPlan, request: FleetRequest): string[] {
  return [
    plan.isTakenUp && "The folder had no layout, so one was made from the sites' files.",
    ...notesOnKeys(plan, request),
    ...notesOnSites(plan, request),
    noteOnSize(plan),
  ].filter((note) => note !== false);
}

/** Says which folders must go to their sites. */
export function closingAdvice(changes: readonly FileChange[]): string {
  const sitesWith = (wanted: FileChange["action"]): string[] =>
    distinct(changes.filter(({ action }) => action === wanted).map(({ file }) => dirname(file))).filter(
      (folder) => folder !== ".",
    );
  const hasNewKeys = (site: string): boolean =>
    changes.some(
      ({ file, action }) => action === "created" && dirname(file) === site && file.endsWith(".secrets.yaml"),
    );
  const changed = [...sitesWith("changed"), ...sitesWith("created").filter((site) => !hasNewKeys(site))];
  const created = sitesWith("created").filter((site) => !changed.includes(site));
  const lines = [
    changed.length > 0 &&
      `Copy the changed files to ${some(changed)}. A running gateway takes them up by itself. With the chart, replace ` +
        "the pairSecret, and run helm upgrade if the site listens on other ports than before.",
    created.length > 0 &&
      "Each new folder holds that site's private keys. Copy it there, and run:\n  slicegate run --resources FOLDER --cluster SITE",
  ].filter((line) => line !== false);
  return lines.length > 0 ? lines.join("\n\n") : "No running site needs new files.";
}
