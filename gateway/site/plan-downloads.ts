// The tree of each WAN with `downloadKbps`, and the rules that put what arrives there into its classes.
import type { NumberedWan } from "../../cnf/model.ts";
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import { familyOf } from "../../native/net/address.ts";
import type { Network } from "../../native/net/network.ts";
import { classId, nft, rules, setOf, transport, type Nft } from "../../native/nftables/syntax.ts";
import { planDownloadTree, shapedKbps } from "../../tc/line.ts";
import { guaranteeScale, type SliceShare } from "../../tc/plan.ts";
import { classIds, type Tree } from "../../tc/tree.ts";
import type { Path } from "../slices/model.ts";

/** An IP packet with 30 ms of G.711, under SRTP and IPv6. */
const smallPacketBytes = 320;
const quicPort = 443;

function into(id: number): Nft {
  return nft`meta priority set ${classId(id)}`;
}

/** A map may have each key only once. Of two slices that dial one address and port, the first gets it. */
function classMap(entries: readonly [key: Nft, path: Path][]): Nft {
  const unique = distinct(entries, ([key]) => key.toString());
  return setOf(unique.map(([key, { slice }]) => nft`${key} : ${classId(classIds.slice(slice.number))}`));
}

/** A tunnel's packet has no mark yet when it arrives, so it is known by its server's end. */
function tunnelRules(paths: readonly Path[]): Nft[] {
  return (["udp", "tcp"] as const).flatMap((protocol) => {
    const own = paths.filter(({ pairing }) => pairing.protocol === protocol);
    const served = own.flatMap((path): [Nft, Path][] =>
      path.pairing.role === "Server" ? [[nft`${path.port}`, path]] : [],
    );
    const dialled = own.flatMap((path) =>
      (path.pairing.role === "Client" ? path.pairing.addresses : [])
        .filter((address) => familyOf(address) === 4)
        .map((address): [Nft, Path] => [nft`${address} . ${path.port}`, path]),
    );
    return rules(
      nft`meta protocol ip meta priority set ${transport(protocol)} dport map ${classMap(served)}`,
      nft`meta priority set ip saddr . ${transport(protocol)} sport map ${classMap(dialled)}`,
    );
  });
}

const small = nft`meta length <= ${smallPacketBytes}`;

/** Small packets pass large ones only where that does no harm: QUIC would take the large ones for lost. */
const otherRules = [
  nft`meta protocol arp ${into(classIds.fast)}`,
  nft`${small} icmp type echo-reply ${into(classIds.fast)}`,
  nft`${small} icmpv6 type { echo-reply, nd-neighbor-solicit, nd-neighbor-advert } ${into(classIds.fast)}`,
  nft`${small} udp sport != ${quicPort} ${into(classIds.interactive)}`,
  nft`${small} tcp flags & syn == syn ${into(classIds.interactive)}`,
  nft`ip dscp ef ${into(classIds.interactive)}`,
  nft`ip6 dscp ef ${into(classIds.interactive)}`,
  into(classIds.bulk),
];

function scalingProblems({ device }: NumberedWan, statedKbps: number, slices: readonly SliceShare[]): Problem[] {
  const scale = guaranteeScale(shapedKbps({ direction: "download", statedKbps }, 1), slices);
  const message =
    `The slices' guarantees add up to more than the download of ${device} can give, so each is scaled to ` +
    `${Math.floor(scale * 100)} % there. Lower them, or raise wans.${device}.downloadKbps.`;
  return scale < 1 ? [problem("guarantees-scaled", interfaceSubject(device), message)] : [];
}

/** `slices` are those that have a path. */
export function planDownloads(
  wans: readonly NumberedWan[],
  slices: readonly SliceShare[],
  paths: readonly Path[],
  network: Network,
): { trees: Tree[]; problems: Problem[] } {
  const planned = distinct(wans, ({ device }) => device).flatMap((wan) => {
    const { device, number, downloadKbps } = wan;
    const mtu = network.devices.get(device)?.mtu;
    if (mtu === undefined || downloadKbps === undefined) return [];
    const download = { device, ifbNumber: number, mtu, downloadKbps };
    const tree = planDownloadTree(download, slices, [...tunnelRules(paths), ...otherRules]);
    return { tree, problems: scalingProblems(wan, downloadKbps, slices) };
  });
  return { trees: planned.map(({ tree }) => tree), problems: planned.flatMap(({ problems }) => problems) };
}
