import { readdirSync, readFileSync } from "node:fs";
import { arch, release } from "node:os";
import { legacyTables, listRuleset, saveIptables } from "../../native/filters/programs.ts";
import { listAllRoutes, listAllRules } from "../../native/netlink/survey.ts";
import { describeHandle, listClasses, listQdiscs } from "../../native/netlink/traffic-control.ts";
import { families } from "../../native/net/address.ts";
import manifest from "../../package.json" with { type: "json" };
import { decodeQueueing } from "../../tc/codec.ts";
import { kernelOf, requireDaemonsHost, type Kernel, type DoctorContext } from "../doctor/context.ts";
import type { Parts } from "./archive.ts";

/** An allowlist, because /proc/sys/net also has secrets: the keys of TCP Fast Open and of IPv6's stable addresses. */
const sysctls = {
  host: [
    "ipv4/ip_forward",
    "ipv4/fwmark_reflect",
    "ipv4/tcp_fwmark_accept",
    "ipv4/ip_no_pmtu_disc",
    "netfilter/nf_conntrack_count",
    "netfilter/nf_conntrack_max",
  ],
  ipv4: ["forwarding", "rp_filter", "src_valid_mark"],
  ipv6: ["forwarding", "accept_ra", "disable_ipv6"],
};

function readOrNothing(file: string): string | undefined {
  try {
    return readFileSync(file, "utf8").trim();
  } catch {
    return undefined;
  }
}

function readSysctls(): object {
  const devices = readdirSync("/proc/sys/net/ipv4/conf");
  const ofDevices = (["ipv4", "ipv6"] as const).flatMap((family) =>
    devices.flatMap((device) => sysctls[family].map((name) => `${family}/conf/${device}/${name}`)),
  );
  return Object.fromEntries(
    [...sysctls.host, ...ofDevices].map((name) => [`net/${name}`, readOrNothing(`/proc/sys/net/${name}`)]),
  );
}

function readQueues({ socket, network }: Kernel): object[] {
  const qdiscs = listQdiscs(socket);
  return [...network.devices.values(), ...(network.ifbs?.values() ?? [])].flatMap(({ name, index }) =>
    [...(qdiscs.get(index) ?? []), ...listClasses(socket, index)].map((entry) => ({
      device: name,
      type: entry.type,
      handle: describeHandle(entry.handle),
      parent: describeHandle(entry.parent),
      ...decodeQueueing(entry),
    })),
  );
}

function lines(items: readonly object[]): string {
  return items.map((item) => JSON.stringify(item)).join("\n");
}

function versions({ prerequisites }: DoctorContext): object {
  return {
    slicegate: manifest.version,
    node: process.versions.node,
    linux: release(),
    architecture: arch(),
    system: /^PRETTY_NAME="?([^"\n]*)/m.exec(readOrNothing("/etc/os-release") ?? "")?.[1],
    ...Object.fromEntries(prerequisites.flatMap(({ name, version }) => (version ? [[name, version]] : []))),
    time: new Date().toISOString(),
  };
}

/**
 * The versions and the kernel's state. That is read by netlink, from /proc and with nft, as the image has neither ip
 * nor tc.
 */
export function hostParts(context: DoctorContext): Parts {
  const common = { "versions.json": () => versions(context) };
  if (context.status && !context.runsHere) return { ...common, "kernel/": () => requireDaemonsHost(context) };
  const socket = (): Kernel["socket"] => kernelOf(context).socket;
  const legacy = async (): Promise<string | undefined> => {
    const used = families.filter((family) => legacyTables(family).length > 0);
    return (await Promise.all(used.map((family) => saveIptables(family, "legacy")))).join("") || undefined;
  };
  return {
    ...common,
    "kernel/devices.jsonl": () => lines([...kernelOf(context).network.devices.values()]),
    "kernel/routes.jsonl": () => lines(families.flatMap((family) => listAllRoutes(socket(), family))),
    "kernel/rules.jsonl": () => lines(families.flatMap((family) => listAllRules(socket(), family))),
    "kernel/queues.jsonl": () => lines(readQueues(kernelOf(context))),
    "kernel/nftables.txt": () => listRuleset("text"),
    "kernel/iptables-legacy.txt": legacy,
    "kernel/sysctls.json": readSysctls,
    "kernel/counters.txt": () => ["dev", "snmp", "arp"].map((name) => readOrNothing(`/proc/net/${name}`)).join("\n\n"),
  };
}
