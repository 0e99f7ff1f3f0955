import { distinct } from "../../native/collections/diff.ts";
import type { TrafficStatus } from "../status/multipath.ts";
import type { Status } from "../status/types.ts";
import { counted, table, type Cell } from "./output.ts";
import type { TextStyle } from "./terminal.ts";

const maxGatewaysNamed = 3;

function secondPathText({ multipath, secondPath, noSecondPath }: TrafficStatus): string {
  if (noSecondPath) return ", no second path";
  return secondPath === undefined ? "" : `, ${multipath === "duplicate" ? "copies" : "repairs"} on path ${secondPath}`;
}

function rowsOf({ name, classes, multipath }: Status["slices"][number], all: Status["gateways"]): Cell[][] {
  const gateways = all.filter(({ slice }) => slice === name);
  if (classes.length === 0 && multipath === "failover" && !gateways.some(({ traffic }) => traffic)) return [];
  return [...classes, undefined].flatMap((one) => {
    const own = [name, one?.name ?? "(other)", one?.multipath ?? multipath, one?.fastLane ? "yes" : "", one?.onMetered];
    const uses = gateways.flatMap(({ peer, name: gateway, traffic }) => {
      const use = traffic?.find((candidate) => candidate.class === one?.name);
      if (!use) return [];
      const shares = use.paths.map(({ id, percent }) => (percent < 100 ? `${id} (${percent} %)` : id)).join(", ");
      const text = use.refused
        ? "refused"
        : `${use.multipath} on ${shares ? `path ${shares}` : "no path"}${secondPathText(use)}`;
      return { peer: peer ?? gateway, text, isAsWanted: !use.refused && !use.wanted && !use.noSecondPath };
    });
    const rows = distinct(uses, ({ text }) => text).map(({ text, isAsWanted }): Cell[] => {
      const peers = uses.filter((use) => use.text === text).map(({ peer }) => peer);
      const to = peers.length > maxGatewaysNamed ? counted(peers.length, "peer") : peers.join(", ");
      return [...own, to, { text, tone: isAsWanted ? "good" : "doubtful" }];
    });
    return rows.length > 0 ? rows : [own];
  });
}

/** Each slice's classes, and how their traffic goes now. Gateways that treat a class alike share a row. */
export function trafficTable({ slices, gateways }: Status, style: TextStyle): string {
  const rows = slices.flatMap((slice) => rowsOf(slice, gateways));
  return table(["SLICE", "CLASS", "MULTIPATH", "FAST LANE", "ON METERED", "TO", "NOW"], rows, style);
}
