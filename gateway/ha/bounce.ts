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

/** `tunnels` hands on the other's tunnels. `rest`, at the standby, hands on all that is not for its own. */
const tables = { tunnels: "slicegate_handover_tunnels", rest: "slicegate_handover_rest" } as const;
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
  /** At the standby: the paths that it runs. */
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

function commandsFor(part: Part, { wans, theirs, onlyOwn = [], seconds }: Bounce): string[] {
  const table = `netdev ${tables[part]}`;
  const shared = setOf(wans.flatMap((wan) => wan.shared.map((address) => nft`${address} timeout ${seconds}s`)));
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
  return [
    ...["add", "delete", "add"].map((verb) => `${verb} table ${table}`),
    `add set ${table} shared { type ipv4_addr; flags timeout; elements = ${shared.toString()}; }`,
    ...chains,
  ];
}

/** Throws a Failure if nftables refuses. */
export async function startBouncing(bounce: Bounce): Promise<void> {
  if (bounce.wans.length === 0) return;
  const parts: Part[] = bounce.onlyOwn ? ["tunnels", "rest"] : ["tunnels"];
  const commands = parts.flatMap((part) => commandsFor(part, bounce));
  await transact(tables.tunnels, commands, "netdev");
}

/** Returns the writes that remove the tables that are there. */
export function bounceRemovals(parts: readonly Part[] = ["rest", "tunnels"]): Write[] {
  const held = listNetdevTables((name) => parts.find((part) => tables[part] === name));
  return parts.filter((part) => held.has(part)).map((part) => () => deleteTable(tables[part], "netdev"));
}

/** A table that cannot be removed does no harm once its time is up. */
export async function stopBouncing(parts?: readonly Part[]): Promise<void> {
  await runWrites(unlessRefused(() => bounceRemovals(parts)) ?? []);
}
