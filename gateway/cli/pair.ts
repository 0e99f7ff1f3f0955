import { existsSync, mkdirSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { stringify } from "yaml";
import { parseTarget } from "../../cnf/tracking/targets.ts";
import { Failure, reasonOf } from "../../native/errors/failure.ts";
import { familyOf, isPrivate, lengthOf, parseAddress, type Prefix } from "../../native/net/address.ts";
import type { DscpClass } from "../../tc/profile.ts";
import { makePairKeys } from "../pair/certificates.ts";
import { gatewayName, pairSites, placeSites, type SitePair, type SliceRequest } from "../pair/layout.ts";
import { earlierMarks } from "../pair/marks.ts";
import { gatewayOf, secretOf, sliceConfigOf } from "../pair/resources.ts";
import { mayDial } from "../slices/gateway-rules.ts";
import { report, table } from "./output.ts";
import { UsageError } from "./usage-error.ts";

export interface PairFlags {
  slice: string;
  site: string[];
  out: string;
  subnet: Prefix;
  namespace: string;
  maxClusters: number;
  protocol: "udp" | "tcp";
  port?: number;
  ceilingKbps: number;
  guaranteedKbps: number;
  priority: number;
  dscp: DscpClass;
  days: number;
  force?: boolean;
  revoke?: boolean;
  json?: boolean;
}

const longestCommonName = 64;

function parseSite(text: string, subnet: Prefix): SliceRequest["sites"][number] {
  const [, name, list = ""] = /^([a-z\d](?:[a-z\d-]*[a-z\d])?)(?:=(.+))?$/.exec(text) ?? [];
  if (!name)
    throw new UsageError(
      `--site ${text}: expected NAME or NAME=ADDRESS[,ADDRESS], the name in lower-case letters, digits and -.`,
    );
  const addresses = list
    .split(",")
    .filter((word) => word !== "")
    .map((word) => {
      const host = parseTarget(word.trim());
      const address = parseAddress(host ?? "");
      if (host && (!address || (familyOf(address) === 4 && mayDial(address, subnet)))) return host;
      throw new UsageError(
        `--site ${text}: expected a host name or an IPv4 address that the other sites can dial, outside the slice, got "${word}".`,
      );
    });
  return { name, addresses };
}

function toRequest(flags: PairFlags): SliceRequest {
  const { subnet, maxClusters, ceilingKbps, guaranteedKbps, priority } = flags;
  if (lengthOf(subnet) !== 16 || !isPrivate(subnet))
    throw new UsageError("--subnet: expected a private /16, such as 10.1.0.0/16.");
  const sites = flags.site.map((text) => parseSite(text, subnet));
  const undialled = sites.filter(({ addresses }) => addresses.length === 0).map(({ name }) => name);
  const faults: [boolean, string][] = [
    [
      flags.revoke === true && !flags.force,
      "--revoke ends all earlier keys, so it needs new ones in their place. Add --force.",
    ],
    [sites.length < 2, "Give --site once for each of two or more sites."],
    [sites.length > maxClusters, `${sites.length} sites need --max-clusters ${sites.length} or more.`],
    [new Set(sites.map(({ name }) => name)).size < sites.length, "Two sites have one name. Give each its own."],
    [
      undialled.length === sites.length,
      `${undialled.join(" and ")} have no address, so they cannot reach each other. Give --site NAME=ADDRESS.`,
    ],
    [ceilingKbps > 0 && guaranteedKbps > ceilingKbps, "--guaranteed-kbps must not be above --ceiling-kbps."],
  ];
  const fault = faults.find(([holds]) => holds);
  if (fault) throw new UsageError(fault[1]);
  return {
    ...flags,
    sites,
    firstPort: flags.port,
    qos: { ceilingKbps, guaranteedKbps, priority, dscpClass: flags.dscp },
  };
}

function checkPairs(request: SliceRequest, pairs: readonly SitePair[]): void {
  const names = pairs.flatMap(({ server, client }) => [
    gatewayName(request, server, client),
    gatewayName(request, client, server),
  ]);
  const long = names.find((name) => name.length > longestCommonName);
  if (long)
    throw new UsageError(
      `The gateway name ${long} is longer than a certificate's ${longestCommonName} characters. Use shorter names.`,
    );
  const twice = names.find((name, index) => names.indexOf(name) < index);
  if (twice) throw new UsageError(`Two gateways would be called ${twice}. Rename a site.`);
  if (pairs.some(({ ports }) => ports[1] > 65535))
    throw new UsageError(`--port: ${2 * pairs.length} ports are needed. Start lower.`);
}

/** Writes a YAML file atomically, as a running daemon may be watching it. */
function writeDocuments(file: string, documents: readonly object[], mode: number): void {
  const text = documents
    .map((document) => stringify(document, { lineWidth: 0, aliasDuplicateObjects: false, version: "1.1" }))
    .join("---\n");
  try {
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(`${file}.new`, text, { mode });
    renameSync(`${file}.new`, file);
  } catch (error) {
    throw new Failure(`Cannot write ${file}: ${reasonOf(error)}. Give --out a writable folder.`);
  }
}

/**
 * `slicegate pair`: writes a folder for each site, with the slice's resources and new keys. Replaces files only with
 * `--force`.
 */
export async function pair(flags: PairFlags): Promise<number> {
  const request = toRequest(flags);
  const sites = placeSites(request);
  const pairs = pairSites(request, sites);
  checkPairs(request, pairs);
  const secretsName = `${flags.slice}.secrets.yaml`;
  const filesOf = (site: string): [string, string] => [
    join(flags.out, site, `${flags.slice}.yaml`),
    join(flags.out, site, secretsName),
  ];
  const taken = sites.flatMap(({ name }) => filesOf(name)).find((file) => existsSync(file));
  if (taken && !flags.force)
    throw new Failure(`${taken} exists. --force replaces it, with new keys that every site must then be given.`);

  const revokedAt = new Date().toISOString();
  const markOf = flags.revoke ? (): string => revokedAt : earlierMarks(flags.out, secretsName);
  const keyed = await Promise.all(
    pairs.map(async (sitePair) => {
      const { server, client } = sitePair;
      return {
        sitePair,
        keys: await makePairKeys(
          gatewayName(request, server, client),
          gatewayName(request, client, server),
          request.days,
        ),
      };
    }),
  );
  const written = sites.map((site) => {
    const own = keyed
      .filter(({ sitePair }) => sitePair.server === site || sitePair.client === site)
      .map((entry) => ({ ...entry, role: entry.sitePair.server === site ? ("Server" as const) : ("Client" as const) }));
    const [resourceFile, secretFile] = filesOf(site.name);
    writeDocuments(
      secretFile,
      own.map(({ sitePair, role, keys }) => secretOf(request, sitePair, role, keys, markOf)),
      0o600,
    );
    writeDocuments(
      resourceFile,
      [sliceConfigOf(request, site), ...own.map(({ sitePair, role }) => gatewayOf(request, sitePair, role))],
      0o644,
    );
    const ports = own.flatMap(({ sitePair, role }) => (role === "Server" ? sitePair.ports : []));
    return { name: site.name, subnet: site.subnet, ports, folder: dirname(resourceFile) };
  });

  const result = { slice: flags.slice, protocol: flags.protocol, sites: written, problems: [] };
  const rows = written.map(({ name, subnet, ports, folder }) => [
    name,
    subnet,
    ports.length > 0 ? `${flags.protocol} ${ports.join(", ")}` : "",
    folder,
  ]);
  return report(result, flags.json, () => [
    table(["SITE", "SUBNET", "LISTENS ON", "FOLDER"], rows),
    sites.filter(({ addresses }) => addresses.length === 0).length > 1
      ? "Sites with no address are not paired with each other."
      : "",
    flags.revoke
      ? "A site ends all earlier keys as soon as it has its new folder. Each pair is then down until both ends have theirs."
      : "",
    "Each folder holds that site's private keys. Copy it there, and run:\n  slicegate run --resources FOLDER --cluster SITE",
  ]);
}
