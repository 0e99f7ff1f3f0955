import { distinct } from "../../native/collections/diff.ts";
import type { Status } from "../status/types.ts";
import { milliseconds, table, type Cell } from "./output.ts";
import type { TextStyle } from "./terminal.ts";

/** A shorter wait is no more than the round trips vary. */
const leastWaitMs = 2;

interface Load {
  rttMs?: number;
  trafficRttMs?: number;
  dropPercent?: number;
}

function rowOf(name: string, { rttMs, trafficRttMs, dropPercent = 0 }: Load): Cell[][] {
  if (dropPercent === 0 && (trafficRttMs ?? 0) - (rttMs ?? 0) < leastWaitMs) return [];
  const drops: Cell = { text: `${dropPercent.toFixed(1)} %`, tone: dropPercent >= 1 ? "doubtful" : undefined };
  return [[name, milliseconds(rttMs), milliseconds(trafficRttMs), drops]];
}

/** The WANs, slices and gateways whose traffic now waits in a queue or is dropped there. Empty if there is none. */
export function loadTable({ wans, slices, gateways }: Status, style: TextStyle): string {
  const rows = [
    ...distinct(wans, ({ device }) => device).flatMap((wan) => [
      ...rowOf(`WAN ${wan.name}`, wan),
      ...rowOf(`WAN ${wan.name} download`, { dropPercent: wan.downloadDropPercent }),
    ]),
    ...slices.flatMap((slice) => rowOf(`slice ${slice.name}`, slice)),
    ...gateways.flatMap(({ name, paths, dropPercent }) =>
      rowOf(`gateway ${name}`, { ...paths.find(({ active }) => active), dropPercent }),
    ),
  ];
  return table(["UNDER LOAD", "PROBE RTT", "TRAFFIC RTT", "DROPPED"], rows, style);
}
