import { readSetting } from "../../native/converge/host-settings.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Network } from "../../native/net/network.ts";

const fullShare = 0.9;

/** The kernel's table of connections, if it is nearly full. At the limit, new connections are dropped. */
export function fullConnectionTable(network: Network): { count: number; most: number } | undefined {
  const [count = 0, most = 0] = ["count", "max"].map((name) =>
    readSetting({ sysctl: `net/netfilter/nf_conntrack_${name}`, value: 0 }, network),
  );
  return most > 0 && count >= most * fullShare ? { count, most } : undefined;
}

/** The message has no count, which would make it news at each reading. */
export function conntrackProblems(network: Network): Problem[] {
  const { most } = fullConnectionTable(network) ?? {};
  if (!most) return [];
  const message =
    `The table of connections is over ${100 * fullShare} % full, and at ${most} the kernel drops new ones. ` +
    `On the host, run: sysctl -w net.netfilter.nf_conntrack_max=${2 * most}`;
  return [problem("conntrack-full", { object: "Kernel/conntrack" }, message)];
}
