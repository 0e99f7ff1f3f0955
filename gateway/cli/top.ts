import { Failure } from "../../native/errors/failure.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import type { FlowReport, LinkFlows } from "../status/types.ts";
import { wanDeviceNamed } from "../status/wan-lookup.ts";
import { fetchJson, fetchStatus } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { bitRate, report, table, type Cell } from "./output.ts";
import { paint, stdoutStyle, type TextStyle } from "./terminal.ts";

interface TopFlags extends ClientFlags {
  wan?: string;
  slice?: string;
  limit: number;
}

function rateCells({ sentKbps, receivedKbps }: Pick<LinkFlows, "sentKbps" | "receivedKbps">): Cell[] {
  return [bitRate(sentKbps), bitRate(receivedKbps)];
}

function serviceCell({ protocol, port, tunnelOf }: LinkFlows["ports"][number]): string {
  return `${port === undefined ? "" : `${port}/`}${protocol}${tunnelOf === undefined ? "" : ` (slice ${tunnelOf})`}`;
}

function linkSections(link: LinkFlows, style: TextStyle): string[] {
  const { kind, name, sentKbps, receivedKbps, hosts, ports, flows } = link;
  const use = hosts.length === 0 ? "idle" : `${bitRate(sentKbps)} sent, ${bitRate(receivedKbps)} received`;
  const rates = ["SENT", "RECEIVED"];
  const hostRows = hosts.map((one) => [`${one.host}${one.isGateway ? " (this gateway)" : ""}`, ...rateCells(one)]);
  const portRows = ports.map((one) => [serviceCell(one), ...rateCells(one)]);
  const flowRows = flows.map((one) => [one.host, one.remote, serviceCell(one), ...rateCells(one)]);
  return [
    paint(`${kind === "wan" ? "WAN" : "Slice"} ${name}: ${use}`, "strong", style),
    table(["HOST", ...rates], hostRows, style),
    table(["PORT", ...rates], portRows, style),
    table(["HOST", "REMOTE", "PORT", ...rates], flowRows, style),
  ];
}

function chosenLinks(links: readonly LinkFlows[], flags: TopFlags): readonly LinkFlows[] {
  const chosen = (["wan", "slice"] as const).flatMap((kind) => {
    const name = flags[kind];
    if (name === undefined) return [];
    const own = links.filter((link) => link.kind === kind);
    const names = own.map((link) => link.name);
    const link = own[names.indexOf(name)];
    if (link) return link;
    throw new Failure(
      `--${kind}: expected one of ${names.join(", ") || "none"}, got "${name}".${didYouMean(name, names)}`,
    );
  });
  return chosen.length > 0 ? chosen : links;
}

/** `slicegate top`: the hosts and ports that use each WAN and slice. */
export async function top(flags: TopFlags): Promise<number> {
  const answer = await fetchJson<FlowReport>("/v1/flows", "links", flags);
  const first = <Row>(rows: Row[]): Row[] => rows.slice(0, flags.limit);
  const { wan } = flags;
  const isDevice = wan === undefined || answer.links.some(({ kind, name }) => kind === "wan" && name === wan);
  const device = isDevice ? wan : wanDeviceNamed(wan, await fetchStatus(flags));
  const links = chosenLinks(answer.links, { ...flags, wan: device }).map((link) => ({
    ...link,
    hosts: first(link.hosts),
    ports: first(link.ports),
    flows: first(link.flows),
  }));
  const partial = links.some(({ isPartial }) => isPartial) ? " There were too many hosts or flows to count each." : "";
  const result = { ...answer, links };
  return report(result, flags.json, () => [
    ...links.flatMap((link) => linkSections(link, stdoutStyle())),
    `Sampled for ${(answer.durationMs / 1000).toFixed(1)} s, until ${answer.time.slice(11, 19)} UTC.${partial}`,
  ]);
}
