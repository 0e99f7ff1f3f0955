// Whether a daemon that has lived through something holds what a new one would make of the same inputs.
import { readFileSync, renameSync, rmSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Host } from "../../deploy/lab/lab.ts";
import { activeWan, type Site } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import type { Status } from "../../gateway/status/types.ts";

/** Sorted lines of each kind. It is read with the system's tools, so it shares no blind spot with the daemon. */
export type KernelSnapshot = Record<"nftables" | "routes" | "rules" | "queues" | "tunnels" | "sysctls", string[]>;

export interface SnapshotOptions {
  /** Leaves out which path carries traffic and which WAN a path is on, which can take minutes to go home. */
  anyPath?: boolean;
}

const protocol = 83;
const table = "inet slicegate";

const listings = {
  nftables: `nft --stateless --terse list table ${table} 2>/dev/null || true`,
  routes: `for family in -4 -6; do ip -o $family route show table all protocol ${protocol}; done`,
  rules: `for family in -4 -6; do ip $family rule | grep 'proto ${protocol}' | sed "s/^/$family /"; done`,
  queues: `for device in $(tc qdisc | awk '$3 == "5347:" { print $5 }'); do
    { tc qdisc show dev $device; tc class show dev $device; } | sed "s/^/$device /"; done`,
  tunnels: `ip -o link show type tun; ip -o -4 address | grep ' slg[0-9]' || true`,
  sysctls: `cd /proc/sys/net; grep . ipv4/ip_forward ipv4/fwmark_reflect ipv4/tcp_fwmark_accept \\
    ipv4/conf/*/rp_filter ipv4/conf/*/src_valid_mark ipv6/conf/*/forwarding ipv6/conf/*/accept_ra`,
};

/** Counters, kernel indexes, and whether OpenVPN has the device open just now. */
const incidental = /^\d+: (?=slg)|refcnt \d+|direct_packets_stat \d+|NO-CARRIER,|,LOWER_UP|state [A-Z]+ |linkdown/g;

/** Each rule with its chain and its place there. The order of the chains themselves means nothing. */
function placedRules(listing: string): string[] {
  const blocks = [...listing.matchAll(/^\t(\w+ \S+) \{\n([^]*?)^\t\}/gm)];
  return blocks.flatMap(([, name, body]) => [
    name,
    ...body.split("\n").flatMap((line, place) => (line ? [`${name} ${String(place).padStart(4, "0")} ${line}`] : [])),
  ]);
}

function withAnyPaths({ routes, rules, ...others }: KernelSnapshot): KernelSnapshot {
  return {
    ...others,
    routes: routes.map((line) => line.replace(/dev slg\d+(?=.* metric 10\b)/, "dev (a path)")).sort(),
    rules: rules.map((line) => line.replace(/(?<=^-4 210[5-7]\d:.*)lookup \w+/, "lookup (a WAN)")).sort(),
  };
}

/** All that slicegate keeps in a host's kernel, under the default claim. Other programs' state is left out. */
export async function snapshotKernel(host: Host, { anyPath = false }: SnapshotOptions = {}): Promise<KernelSnapshot> {
  const kinds = Object.keys(listings);
  const texts = (await host.run("sh", "-ec", Object.values(listings).join("\necho @@\n"))).split("@@\n");
  const linesOf = (kind: string, text: string): string[] =>
    (kind === "nftables" ? placedRules(text) : text.split("\n").map((line) => line.replace(incidental, "")))
      .map((line) => line.replace(/\s+/g, " ").trim())
      .filter(Boolean)
      .sort();
  const snapshot = Object.fromEntries(
    kinds.map((kind, index) => [kind, linesOf(kind, texts[index])]),
  ) as KernelSnapshot;
  return anyPath ? withAnyPaths(snapshot) : snapshot;
}

/** `- line` for what only `expected` has, `+ line` for what only `actual` has. A doubled line counts. */
export function differences(expected: KernelSnapshot, actual: KernelSnapshot): string[] {
  return Object.entries(expected).flatMap(([kind, lines]) => {
    const extra = [...actual[kind]];
    const missing = lines.filter((line) => !(extra.includes(line) && extra.splice(extra.indexOf(line), 1)));
    return [...missing.map((line) => `- ${kind} ${line}`), ...extra.map((line) => `+ ${kind} ${line}`)];
  });
}

/** Waits until the host holds `expected`, and gives the differences that are left at the deadline: none, if it does. */
export async function differencesFrom(
  expected: KernelSnapshot,
  host: Host,
  { deadlineMs, ...options }: SnapshotOptions & { deadlineMs?: number } = {},
): Promise<string[]> {
  let left = ["the kernel could not be read"];
  const wanted = options.anyPath ? withAnyPaths(expected) : expected;
  const matches = async (): Promise<boolean> =>
    (left = differences(wanted, await snapshotKernel(host, options))).length === 0;
  await until("the kernel's state", matches, deadlineMs).catch(() => undefined);
  return left;
}

/** A client's paths wander while its server is away, and go home some seconds after it is back. */
function pathsAreHome(status: Status): boolean {
  const best = activeWan(status);
  return status.gateways.every(
    ({ state, role, paths: [first] }) =>
      state !== "up" || (first?.active && (role === "Server" || best === undefined || first.wan === best)),
  );
}

/** The state of a running daemon, once its plan is met and each gateway that is up has its traffic at home. */
export function settledSnapshot(site: Site, options: SnapshotOptions = {}): Promise<KernelSnapshot> {
  return until(`${site.name} to settle`, async () => {
    const before = await snapshotKernel(site.pod, options);
    const isHome = options.anyPath || pathsAreHome(await site.status());
    const { inSync } = await site.get<{ inSync: boolean }>("/v1/plan");
    return isHome && inSync && isDeepStrictEqual(before, await snapshotKernel(site.pod, options)) ? before : undefined;
  }) as Promise<KernelSnapshot>;
}

/** `cleanup` gives the sysctls back. The rest is also removed by hand, lest what it overlooks is in both snapshots. */
async function wipeKernel(site: Site): Promise<void> {
  await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
  const script = `
    nft 'add table ${table}; delete table ${table}'
    for family in -4 -6; do
      ip $family rule flush protocol ${protocol}; ip $family route flush table all protocol ${protocol}
    done
    for device in $(ip -o link show type tun | grep -o 'slg[0-9]*'); do ip link delete $device; done
    for device in $(tc qdisc | awk '$3 == "5347:" { print $5 }'); do tc qdisc delete dev $device root; done`;
  await site.pod.run("sh", "-ec", script);
}

/** The new daemon knows nothing but the old one's numbers, so the two states can be compared line by line. */
function forgetAllButNumbers({ files: { state } }: Site): void {
  const { format, allocations } = JSON.parse(readFileSync(join(state, "site.json"), "utf8"));
  rmSync(`${state}.former`, { recursive: true, force: true });
  renameSync(state, `${state}.former`);
  mkdirSync(state, { mode: 0o700 });
  const nothing = { objects: {}, identity: {}, nextHops: {}, attachments: {} };
  writeFileSync(join(state, "site.json"), JSON.stringify({ format, ...nothing, allocations }));
}

/**
 * Stops the site's daemon, wipes its kernel state and state directory, starts a new one and gives what that makes.
 * Traffic stops meanwhile, so take the old daemon's snapshot first. The inputs must be good: no last good version is left.
 * Unless `peersAway`, it waits for the gateways to come up.
 */
export async function freshStartState(
  site: Site,
  { flags = [], peersAway = false, ...options }: SnapshotOptions & { flags?: string[]; peersAway?: boolean } = {},
): Promise<KernelSnapshot> {
  await site.daemon?.stop();
  await wipeKernel(site);
  forgetAllButNumbers(site);
  await site.start(flags);
  if (!peersAway)
    await site.until("no gateway is down", ({ gateways }) => gateways.every(({ state }) => state === "up"));
  return settledSnapshot(site, options);
}

/** What the running daemon holds against what a fresh start gives: `t.deepEqual(await driftOf(site), [])`. */
export async function driftOf(site: Site, options: Parameters<typeof freshStartState>[1] = {}): Promise<string[]> {
  const lived = await settledSnapshot(site, options);
  return differences(await freshStartState(site, options), lived);
}
