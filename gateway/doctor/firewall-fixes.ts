// Builds the command that lets a flow through another program's firewall, in that program's syntax.
import type { Flow } from "../../native/filters/model.ts";
import { iptablesProgram } from "../../native/filters/programs.ts";
import type { Drop } from "../../native/filters/walk.ts";
import { isTunnelDeviceName } from "../../native/net/device-name.ts";
import { shellWord } from "../../native/process/quoting.ts";

export interface FirewallFix {
  /** Whose rules they are. */
  owner: string;
  remedy: string;
  command(flow: Flow): string;
}

interface Syntax {
  replies: string;
  port(protocol: string, port: number): string;
  from(device: string): string;
  to(device: string): string;
  /** A wildcard for all tunnel devices, as they come and go. */
  tunnels: string;
}

function matchOf({ hook, from, to, state, protocol, port }: Flow, syntax: Syntax): string {
  if (state === "established") return syntax.replies;
  if (hook === "input" && port !== undefined) return syntax.port(protocol, port);
  const named = (device: string): string => (isTunnelDeviceName(device) ? syntax.tunnels : shellWord(device));
  return [syntax.from(named(from)), ...(hook === "forward" ? [syntax.to(named(to))] : [])].join(" ");
}

const iptablesSyntax: Syntax = {
  replies: "-m conntrack --ctstate RELATED,ESTABLISHED",
  port: (protocol, port) => `-p ${protocol} --dport ${port}`,
  from: (device) => `-i ${device}`,
  to: (device) => `-o ${device}`,
  tunnels: "slg+",
};

const nftSyntax: Syntax = {
  replies: "ct state established,related",
  port: (protocol, port) => `${protocol} dport ${port}`,
  from: (device) => `iifname "${device}"`,
  to: (device) => `oifname "${device}"`,
  tunnels: "slg*",
};

const ufwSyntax: Syntax = {
  replies: "",
  port: (protocol, port) => `${port}/${protocol}`,
  from: (device) => `in on ${device}`,
  to: (device) => `out on ${device}`,
  tunnels: "slg+",
};

/**
 * Works out which program owns the rule that drops (nftables, ufw, Docker or iptables), and how to accept a flow there.
 */
export function fixFor({ table, base, by }: Drop): FirewallFix {
  const { family, name, backend, chains } = table;
  if (!backend) {
    return {
      owner: `nftables table ${family} ${name}`,
      remedy: "Accept it there, and add the same to the file or program that loads that table:",
      command: (flow) => `nft ${shellWord(`insert rule ${family} ${name} ${base} ${matchOf(flow, nftSyntax)} accept`)}`,
    };
  }
  const program = iptablesProgram(family === "ip" ? 4 : 6, backend);
  const inserting = (chain: string) => (flow: Flow) =>
    `${program}${name === "filter" ? "" : ` -t ${shellWord(name)}`} -I ${chain} ${matchOf(flow, iptablesSyntax)} -j ACCEPT`;
  const isUfws = by === undefined || by.startsWith("ufw");
  if (isUfws && [...chains.keys()].some((chain) => /^ufw6?-user-/.test(chain))) {
    const command = (flow: Flow): string =>
      flow.state === "established"
        ? inserting(base)(flow)
        : `ufw ${flow.hook === "forward" ? "route " : ""}allow ${matchOf(flow, ufwSyntax)}`;
    return { owner: "ufw", remedy: "Allow it in ufw:", command };
  }
  const remedy = "Accept it there, now and at each boot:";
  // Docker puts its own rules first whenever it starts, and leaves this chain to others.
  if (base === "FORWARD" && chains.has("DOCKER-USER") && (by ?? "DOCKER-USER") === "DOCKER-USER")
    return { owner: "Docker", remedy, command: inserting("DOCKER-USER") };
  return { owner: `${program} table ${name}`, remedy, command: inserting(base) };
}
