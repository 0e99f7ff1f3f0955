import type { Answer, ServiceStatus } from "../status/types.ts";
import { fetchJson } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { report, table, type Cell } from "./output.ts";
import { stdoutStyle, type TextStyle } from "./terminal.ts";

const mostAddressesShown = 3;

function siteCells({ name, state, active, rttMs, addresses }: ServiceStatus["sites"][number]): Cell[] {
  const more = addresses.length > mostAddressesShown ? ` and ${addresses.length - mostAddressesShown} more` : "";
  const tone = ({ up: "good", unknown: "doubtful", down: "bad" } as const)[state];
  const shown = addresses.slice(0, mostAddressesShown).join(" ") + more;
  return [
    name,
    { text: active ? `${state}, active` : state, tone },
    rttMs === undefined ? "" : `${rttMs} ms`,
    shown || "none ready",
  ];
}

/** One row for each site of each service. */
export function serviceTable(services: readonly ServiceStatus[], style: TextStyle): string {
  const rows = services.flatMap(({ slice, name, ports, service, sites }) => {
    const own = [slice, name, ports.join(" "), service];
    return sites.map((site, index) => [...(index === 0 ? own : own.map(() => " ")), ...siteCells(site)]);
  });
  return table(["SLICE", "NAME", "PORTS", "SERVICE", "SITE", "STATE", "RTT", "ADDRESSES"], rows, style);
}

/** `slicegate services`. */
export async function services(flags: ClientFlags): Promise<number> {
  const answer = await fetchJson<Answer<"ServiceList">>("/v1/services", "services", flags);
  return report(answer, flags.json, () => [
    serviceTable(answer.services, stdoutStyle()) || "No service has a name here.",
  ]);
}
