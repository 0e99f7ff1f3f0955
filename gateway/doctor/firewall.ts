import { distinct } from "../../native/collections/diff.ts";
import { readFilters } from "../../native/filters/read.ts";
import { dropsOf, type Drop } from "../../native/filters/walk.ts";
import { kernelOf, type DoctorContext } from "./context.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";
import { anyForwarding, flowsOf, type NamedFlow } from "./flows.ts";
import { layoutOf } from "./layout.ts";
import { fixFor } from "./firewall-fixes.ts";

function describeDrop(drop: Drop, flows: readonly NamedFlow[]): Finding {
  const fix = fixFor(drop);
  const { warning, error } = findingsOf("firewall", fix.owner);
  const where = drop.by === undefined ? `The policy of the chain ${drop.base}` : `A rule in the chain ${drop.by}`;
  const message = `${where} drops ${listed(distinct(flows.map(({ name }) => name)))}`;
  if (flows.includes(anyForwarding))
    return warning(`${message} that no rule names.`, "Give doctor the daemon's input flags to learn what to accept.");
  const commands = distinct(flows.map((flow) => fix.command(flow)));
  return drop.certain
    ? error(`${message}.`, fix.remedy, commands)
    : warning(`${message}, unless a rule that doctor cannot judge accepts it.`, fix.remedy, commands);
}

/**
 * Runs sample packets through a model of other programs' nftables and iptables rules, and reports the rules that would
 * drop them.
 */
export async function checkFirewall(context: DoctorContext): Promise<Finding[]> {
  const { network } = kernelOf(context, "CAP_NET_ADMIN", "nft");
  const { tables, unread } = await readFilters();
  const foreign = tables.filter(({ family, name }) => family !== "inet" || !name.startsWith("slicegate"));
  const layout = layoutOf(context);
  const groups = new Map<string, { drop: Drop; flows: NamedFlow[] }>();
  for (const flow of layout ? flowsOf(layout, network) : [anyForwarding]) {
    for (const drop of dropsOf(foreign, flow)) {
      const key = JSON.stringify([foreign.indexOf(drop.table), drop.base, drop.by, drop.certain]);
      groups.set(key, { drop, flows: [...(groups.get(key)?.flows ?? []), flow] });
    }
  }
  const { ok, skipped } = findingsOf("firewall");
  const findings = [
    ...[...groups.values()].map(({ drop, flows }) => describeDrop(drop, flows)),
    ...unread.map((why) => skipped(`${why}. Look for a FORWARD policy of DROP with iptables-legacy -S, on the host.`)),
  ];
  return findings.length > 0 ? findings : [ok("No other program's rules drop the gateway's traffic.")];
}
