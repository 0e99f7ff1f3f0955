// During a planned handover both gateways have the WANs' shared addresses, so a router may send to either. Each hands the
// other's packets on by their MAC address.
import { runWrites, type Write } from "../../native/converge/comparison.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import type { Address } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { deleteTable } from "../../native/nftables/delete-table.ts";
import { listNetdevTables } from "../../native/nftables/ingress-tables.ts";
import { transact } from "../../native/nftables/program.ts";
import { device, macAddress, nft, rules, setOf, transport, type Nft } from "../../native/nftables/syntax.ts";
import type { Path } from "../slices/model.ts";

/** `tunnels` hands on the other's tunnels. `rest`, at the one without the role, hands on all that is not for its own. */
const tables = {
  tunnels: "slicegate_handover_tunnels",
  rest: "slicegate_handover_rest",
  arp: "slicegate_handover_arp",
} as const;
const priorities = { tunnels: -500, rest: -499 } as const;
type Part = keyof typeof tables;

export interface BouncedWan {
  name: DeviceName;
  /** In hexadecimal. */
  ownMac: string;
  partnerMac: string;
  shared: Address[];
}

export interface Bounce {
  wans: readonly BouncedWan[];
  /** The paths that the other gateway runs. */
  theirs: readonly Path[];
  /** At the one without the role: the paths that it runs. */
  onlyOwn?: readonly Path[];
  /** After this the tables do nothing, in case this daemon dies and cannot remove them. */
  seconds: number;
}

/** The matches for the packets that peers send on these paths. */
function arrivalsOf(paths: readonly Path[]): Nft[] {
  return (["udp", "tcp"] as const).flatMap((protocol) => {
    const as = (role: string): Path[] =>
      paths.filter(({ pairing }) => pairing.protocol === protocol && pairing.role === role);
    const servers = as("Client").flatMap(({ pairing, port }) => pairing.addresses.map((one) => nft`${one} . ${port}`));
    return rules(
      nft`${transport(protocol)} dport ${setOf(as("Server").map(({ port }) => port))}`,
      nft`ip saddr . ${transport(protocol)} sport ${setOf(servers)}`,
    );
  });
}

/** Makes the table anew, with the set `shared`, which empties itself after `seconds`. */
function emptyTable(table: string, addresses: readonly Address[], seconds: number): string[] {
  const shared = setOf(addresses.map((address) => nft`${address} timeout ${seconds}s`));
  return [
    ...["add", "delete", "add"].map((verb) => `${verb} table ${table}`),
    `add set ${table} shared { type ipv4_addr; flags timeout; elements = ${shared.toString()}; }`,
  ];
}

function commandsFor(part: keyof typeof priorities, { wans, theirs, onlyOwn = [], seconds }: Bounce): string[] {
  const table = `netdev ${tables[part]}`;
  const chains = wans.flatMap(({ name, ownMac, partnerMac }, index) => {
    const [own = nft``, partner = nft``] = [ownMac, partnerMac].map((mac) => macAddress(parseInt(mac, 16)));
    const handOn = nft`ip daddr @shared ether daddr set ${partner} ether saddr set ${own} fwd to ${device(name)}`;
    const chosen =
      part === "tunnels"
        ? arrivalsOf(theirs).map((match) => nft`${match} ${handOn}`)
        : [...arrivalsOf(onlyOwn).map((match) => nft`${match} accept`), handOn];
    const hook = nft`type filter hook ingress device ${device(name)} priority ${priorities[part]};`;
    const all = [nft`ether daddr != ${own} accept`, nft`ether saddr ${partner} accept`, ...chosen];
    return [
      `add chain ${table} wan_${index} { ${hook.toString()} }`,
      ...all.map((rule) => `add rule ${table} wan_${index} ${rule.toString()}`),
    ];
  });
  const shared = wans.flatMap((wan) => wan.shared);
  return [...emptyTable(table, shared, seconds), ...chains];
}

/** Throws a Failure if nftables refuses. */
export async function startBouncing(bounce: Bounce): Promise<void> {
  if (bounce.wans.length === 0) return;
  const parts = bounce.onlyOwn ? (["tunnels", "rest"] as const) : (["tunnels"] as const);
  const commands = parts.flatMap((part) => commandsFor(part, bounce));
  await transact(tables.tunnels, commands, "netdev");
}

/**
 * Drops the ARP packets that this host sends from the shared addresses. The kernel checks its neighbours every few
 * seconds, and each check would draw one back here. Throws a Failure before Linux 5.16, which has no such hook.
 */
export async function muteArp(shared: ReadonlyMap<DeviceName, readonly Address[]>, seconds: number): Promise<void> {
  const [table, addresses] = [`netdev ${tables.arp}`, [...shared.values()].flat()];
  if (addresses.length === 0) return;
  const chains = [...shared.keys()].map((name, index) => {
    const body = nft`type filter hook egress device ${device(name)} priority 0; arp saddr ip @shared drop;`;
    return `add chain ${table} device_${index} { ${body.toString()} }`;
  });
  await transact(tables.arp, [...emptyTable(table, addresses, seconds), ...chains], "netdev");
}

/** Returns the writes that remove the tables that are there. */
export function bounceRemovals(parts: readonly Part[] = ["arp", "rest", "tunnels"]): Write[] {
  const held = listNetdevTables((name) => parts.find((part) => tables[part] === name));
  return parts.filter((part) => held.has(part)).map((part) => () => deleteTable(tables[part], "netdev"));
}

/** A table that cannot be removed does no harm once its time is up. */
export async function stopBouncing(parts?: readonly Part[]): Promise<void> {
  await runWrites(unlessRefused(() => bounceRemovals(parts)) ?? []);
}
