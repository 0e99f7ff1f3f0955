import { readSetting } from "../../native/converge/host-settings.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Network } from "../../native/net/network.ts";

const fullShare = 0.9;

/** The conntrack table's size and limit, if it is nearly full. At the limit, the kernel drops new connections. */
export function nearlyFullConntrack(network: Network): { count: number; most: number } | undefined {
  const read = (name: string): number =>
    readSetting({ sysctl: `net/netfilter/nf_conntrack_${name}`, value: 0 }, network) ?? 0;
  const count = read("count");
  const most = read("max");
  return most > 0 && count >= most * fullShare ? { count, most } : undefined;
}

/**
 * A problem if the conntrack table is nearly full. The message leaves out the count, or each reading would log a new
 * event.
 */
export function conntrackProblems(network: Network): Problem[] {
  const { most } = nearlyFullConntrack(network) ?? {};
  if (!most) return [];
  const message =
    `The table of connections is over ${100 * fullShare} % full, and at ${most} the kernel drops new ones. ` +
    `On the host, run: sysctl -w net.netfilter.nf_conntrack_max=${2 * most}`;
  return [problem("conntrack-full", { object: "Kernel/conntrack" }, message)];
}
