import { release } from "node:os";
import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { rehearse } from "../../native/filters/programs.ts";
import type { Network } from "../../native/net/network.ts";
import { hasIfb } from "../../native/netlink/devices.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { hasConntrackNetlink, hasPolicyRouting } from "../../native/netlink/survey.ts";
import { hasAction, hasClassifier, hasQdisc } from "../../tc/probe.ts";
import { planSharedQueues } from "../site/plan-shared-queues.ts";
import { kernelOf, type DoctorContext } from "./context.ts";
import { findingsOf, type Finding } from "./finding.ts";

export interface Feature {
  name: string;
  /** What fails without it. */
  use: string;
  option: string;
  module?: string;
  /** Only some sites need it, so its absence is a warning. */
  optional?: boolean;
  probe(socket: NetlinkSocket): boolean | Promise<boolean>;
}

/** A probe that asks whether the kernel would accept these nftables rules. */
function nftAccepts(
  rules: string,
  hook: string = "filter hook prerouting priority -300",
  family: string = "inet",
): Feature["probe"] {
  return () =>
    rehearse(`table ${family} slicegate_doctor { chain probe { type ${hook}; ${rules}; }; }`).then(
      () => true,
      (error: unknown) => {
        if (error instanceof Failure) return false;
        throw error;
      },
    );
}

function feature(
  name: string,
  use: string,
  option: string,
  module: string | undefined,
  probe: Feature["probe"],
): Feature {
  return { name, use, option: `CONFIG_${option}`, module, probe };
}

const natHook = "nat hook postrouting priority 100";
const filterHook = "filter hook forward priority 0";

const features: Feature[] = [
  feature("policy routing", "WANs and slices", "IP_MULTIPLE_TABLES", undefined, hasPolicyRouting),
  feature("nftables", "every rule", "NF_TABLES_INET", "nf_tables", nftAccepts("accept")),
  feature("conntrack", "WANs and slices", "NFT_CT", "nft_ct", nftAccepts("ct state new ct mark set 1")),
  feature("conntrack zones", "slices", "NF_CONNTRACK_ZONES", undefined, nftAccepts("ct original zone set 1")),
  feature("conntrack netlink", "failover", "NF_CT_NETLINK", "nf_conntrack_netlink", hasConntrackNetlink),
  feature("masquerading", "LANs", "NFT_MASQ", "nft_masq", nftAccepts("masquerade", natHook)),
  feature("fib", "WAN policies", "NFT_FIB_INET", "nft_fib_inet", nftAccepts("fib daddr type local")),
  feature("htb", "QoS", "NET_SCH_HTB", "sch_htb", (socket) => hasQdisc(socket, "htb")),
  feature("tbf", "QoS", "NET_SCH_TBF", "sch_tbf", (socket) => hasQdisc(socket, "tbf")),
  feature("bfifo", "QoS", "NET_SCH_FIFO", undefined, (socket) => hasQdisc(socket, "bfifo")),
  ...[
    feature(
      "NAT",
      "expose, reach and NAT resources",
      "NFT_NAT",
      "nft_nat",
      nftAccepts("snat ip to 192.0.2.1", natHook),
    ),
    feature(
      "numgen",
      "WANs that share by weight, and exposed Services with several pods",
      "NFT_NUMGEN",
      "nft_numgen",
      nftAccepts("numgen random mod 2 < 1"),
    ),
    feature("flow hashes", "multipath: balance", "NFT_HASH", "nft_hash", nftAccepts("symhash mod 2 < 1")),
    feature(
      "egress redirects",
      "balance, onMetered and ceilings over several WANs, from Linux 5.17",
      "NFT_FWD_NETDEV",
      "nft_fwd_netdev",
      nftAccepts("fwd to lo", "filter hook egress device lo priority 0", "netdev"),
    ),
    feature("reject", "rules that reject", "NFT_REJECT_INET", "nft_reject_inet", nftAccepts("reject", filterHook)),
  ].map((one): Feature => ({ ...one, optional: true })),
];

/** Probed only where they are needed, as loading the ifb module makes two devices on the host. */
const downloadFeatures: Feature[] = [
  feature("ifb", "downloadKbps", "IFB", "ifb", hasIfb),
  feature(
    "fwd",
    "downloadKbps",
    "NFT_FWD_NETDEV",
    "nft_fwd_netdev",
    nftAccepts('fwd to "lo"', 'filter hook ingress device "lo" priority 0', "netdev"),
  ),
];

/** Those for the queues that several paths share, if the site has or wants any. */
function sharedQueueFeatures({ site, status }: DoctorContext, socket: NetlinkSocket, network: Network): Feature[] {
  const isNeeded =
    (site && planSharedQueues(site, network).trees.length > 0) ||
    [...(network.ifbs?.keys() ?? [])].some((name) => name.startsWith("slgup")) ||
    status?.problems.some(
      ({ code, message }) => code === "ceiling-per-wan" || (code === "kernel-refused" && message.includes("slgup")),
    );
  if (!isNeeded) return [];
  const use = "a ceiling over several paths";
  const hasU32 = hasClassifier(socket, "u32");
  return [
    feature("ifb", use, "IFB", "ifb", hasIfb),
    feature("mirred", use, "NET_ACT_MIRRED", "act_mirred", () => hasAction(socket, "mirred")),
    ...(hasU32 === undefined ? [] : [feature("u32", use, "NET_CLS_U32", "cls_u32", () => hasU32)]),
  ].map((one) => ({ ...one, optional: true }));
}

function describeLack({ name, use, option, module, optional }: Feature): Finding {
  const found = findingsOf("kernel", name);
  const fault = optional ? found.warning : found.error;
  const message = `The kernel lacks ${name}, which is needed for ${use}.`;
  if (!module) return fault(message, `Boot a kernel that is built with ${option}.`);
  return fault(message, `Boot a kernel that is built with ${option}, or load its module on the host:`, [
    `modprobe ${module}`,
  ]);
}

/** Probes for each kernel feature that the daemon uses. */
export async function checkKernelFeatures(context: DoctorContext): Promise<Finding[]> {
  const { socket, network } = kernelOf(context, "CAP_NET_ADMIN", "nft");
  const shapesDownload =
    context.status?.lines.some(({ direction }) => direction === "download") ??
    context.site?.multiWan.wans.some(({ downloadKbps }) => downloadKbps !== undefined);
  const needed = [...(shapesDownload ? downloadFeatures : []), ...sharedQueueFeatures(context, socket, network)];
  const wanted = distinct([...features, ...needed], ({ name }) => name);
  const lacking: Feature[] = [];
  // Probe one at a time: each probe briefly holds a kernel lock that a running daemon needs for failover.
  for (const one of wanted) if (!(await one.probe(socket))) lacking.push(one);
  const has =
    lacking.length === 0
      ? "all that is needed"
      : wanted.flatMap((one) => (lacking.includes(one) ? [] : one.name)).join(", ");
  const fairness = hasQdisc(socket, "fq_codel")
    ? "and fq_codel"
    : "but not the optional fq_codel, so bulk traffic has a plain queue";
  return [findingsOf("kernel").ok(`Linux ${release()} has ${has}, ${fairness}.`), ...lacking.map(describeLack)];
}
