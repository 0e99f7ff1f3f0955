import { join } from "node:path";
import { parseTarget } from "../../cnf/tracking/targets.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { Prefix } from "../../native/net/address.ts";
import type { DscpClass } from "../../tc/profile.ts";
import { planRun, type FleetPlan } from "../pair/fleet.ts";
import { layoutFileOf, readLayout } from "../pair/held.ts";
import { isSiteName, siteAddressForm } from "../pair/layout-rules.ts";
import { portsOf, type DraftSite } from "../pair/layout.ts";
import { RequestError, type FleetRequest } from "../pair/request.ts";
import { Transaction } from "../pair/transaction.ts";
import { report, table } from "./output.ts";
import { closingAdvice, notesOn } from "./pair-notes.ts";
import { UsageError } from "./usage-error.ts";

/** A flag that is not given is undefined, so that the layout's value stays. */
export interface PairFlags {
  slice: string;
  out: string;
  site?: string[];
  add?: string[];
  remove?: string[];
  renew?: string[];
  relay?: string | false;
  block?: number;
  subnet?: Prefix;
  namespace?: string;
  maxClusters?: number;
  type?: "openvpn" | "wireguard";
  protocol?: "udp" | "tcp";
  port?: number;
  ceilingKbps?: number;
  guaranteedKbps?: number;
  priority?: number;
  dscp?: DscpClass;
  days?: number;
  force?: boolean;
  revoke?: boolean;
  json?: boolean;
}

/** The keys of this many pairs take some seconds. */
const manyPairs = 20;

function parseSite(flag: string, text: string): DraftSite {
  const [, name = "", list = ""] = /^([^=]*)(?:=(.+))?$/.exec(text) ?? [];
  if (!isSiteName(name))
    throw new UsageError(
      `${flag} ${text}: expected NAME or NAME=ADDRESS[,ADDRESS], the name in lower-case letters, digits and -. ` +
        `Give ${flag} once for each site.`,
    );
  const words = list.split(",").filter((word) => word !== "");
  const addresses = words.map((word) => {
    const host = parseTarget(word.trim());
    if (host) return host;
    throw new UsageError(`${flag} ${text}: expected ${siteAddressForm}, got "${word}".`);
  });
  return { name, addresses: distinct(addresses) };
}

function given<Fields extends object>(fields: Fields): Partial<Fields> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Partial<Fields>;
}

function toRequest(flags: PairFlags): FleetRequest {
  const { namespace, protocol, days, ceilingKbps, guaranteedKbps, priority, force, revoke } = flags;
  const namesOf = (lists?: string[]): string[] | undefined =>
    lists && distinct(lists.flatMap((list) => list.split(",")));
  const sites = flags.site?.map((text) => parseSite("--site", text));
  const add = flags.add?.map((text) => parseSite("--add", text));
  const [remove, renew] = [namesOf(flags.remove), namesOf(flags.renew)];
  const names = (sites ?? add ?? []).map(({ name }) => name);
  const faults: [unknown, string][] = [
    [sites && (add ?? remove ?? renew), "--site lists all sites. Leave it out with --add, --remove and --renew."],
    [
      revoke && sites && !force,
      "--revoke ends all earlier keys, so it needs new ones in their place. Add --force, or use --renew without --site.",
    ],
    [
      revoke && !(sites ?? renew ?? remove),
      "--revoke ends a site's earlier keys, so it needs new ones in their place. Add --renew NAME, or --renew all.",
    ],
    [force && !sites, "--force goes with --site. For new keys, use --renew NAME or --renew all."],
    [sites && sites.length < 2, "Give --site once for each of two or more sites."],
    [new Set(names).size < names.length, "Two sites have one name. Give each its own."],
    [flags.block && flags.maxClusters, "--block and --max-clusters both size the sites' blocks. Give one of them."],
    [
      flags.slice.endsWith(".secrets"),
      "--slice: the files of such a name would be another slice's Secrets. Choose another.",
    ],
  ];
  const fault = faults.find(([holds]) => holds);
  if (fault) throw new UsageError(fault[1]);
  return {
    ...{ slice: flags.slice, sites, add, remove, renew, revoke, relay: flags.relay },
    ...{ blockLength: flags.block, maxClusters: flags.maxClusters, subnet: flags.subnet, firstPort: flags.port },
    type: flags.type,
    settings: given({ namespace, protocol, days }),
    qos: given({ ceilingKbps, guaranteedKbps, priority, dscpClass: flags.dscp }),
  };
}

async function plan({ out, force = false }: PairFlags, request: FleetRequest): Promise<FleetPlan> {
  try {
    return await planRun(out, request, force, (pairs) => {
      if (pairs >= manyPairs && process.stderr.isTTY) console.error(`Making keys for ${pairs} pairs…`);
    });
  } catch (error) {
    throw error instanceof RequestError ? new UsageError(error.message) : error;
  }
}

/** Returns the runs of sorted ports. There is one, unless sites were removed or the folder was taken up. */
function rangesOf(ports: readonly number[]): string[] {
  const lasts = ports.filter((port, index) => ports[index + 1] !== port + 1);
  return ports.filter((port, index) => ports[index - 1] !== port - 1).map((first, index) => `${first}-${lasts[index]}`);
}

export async function pair(flags: PairFlags): Promise<number> {
  const { out, slice } = flags;
  const request = toRequest(flags);
  const transaction = await Transaction.open(out, slice);
  const interrupted = transaction.request;
  // A repeat of the interrupted run has nothing left to do but to report.
  const finished = interrupted === JSON.stringify(request) ? readLayout(out, slice)?.draft : undefined;
  const planned = finished ? undefined : await plan(flags, request);
  if (planned) transaction.commit(planned.writes, JSON.stringify(request));
  const { type = "openvpn", protocol, relay, sites = [], pairs = [] } = planned?.layout ?? finished ?? {};

  const listed = sites.map(({ name, block }) => {
    const served = pairs.filter(({ server }) => server === name);
    const ports = served.flatMap(portsOf).sort((one, other) => one - other);
    return { name, subnet: block, ports, portRanges: rangesOf(ports), folder: join(out, name) };
  });
  const changes = transaction.changes.map(({ file, action }) => ({ file: join(out, file), action }));
  const notes = [
    ...(interrupted === undefined
      ? []
      : ["An earlier run was interrupted. It is now finished, and its files are listed."]),
    ...(planned ? notesOn(planned, request) : []),
  ];
  const result = {
    slice,
    type,
    protocol,
    relay,
    layout: layoutFileOf(out, slice),
    sites: listed,
    changes,
    notes,
    problems: [],
  };
  const status = report(result, flags.json, () => [
    table(
      ["SITE", "SUBNET", "LISTENS ON", "FOLDER"],
      listed.map(({ name, subnet, portRanges, folder }) => [
        name,
        subnet,
        portRanges.length > 0 ? `${protocol} ${portRanges.join(", ")}` : undefined,
        folder,
      ]),
    ),
    table(
      ["FILE", "CHANGE"],
      changes.map(({ file, action }) => [file, action]),
    ),
    ...notes,
    closingAdvice(transaction.changes),
  ]);
  transaction.close();
  return status;
}
