// The problems that only a running daemon can see, as they compare the inputs with the devices and the probes.
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import { hostOf } from "../../native/net/address.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { Site } from "../site/site.ts";
import { conntrackProblems } from "./conntrack.ts";
import { gatewayProblems } from "./gateway-problems.ts";
import { fastLaneProblems, multipathProblems } from "./multipath.ts";
import type { ObservedServices } from "./services.ts";
import { sliceProblems } from "./slices.ts";
import { refusingPeers } from "./topology.ts";
import type { Status } from "./types.ts";
import { budgetProblems, gatewayBudgetProblems } from "./usage.ts";
import { wanProblems } from "./wan-problems.ts";

function deviceProblems({ roles, inventory: { podDevices } }: Site, network: Network): Problem[] {
  return distinct([...roles.wans, ...roles.lans, ...roles.attachments]).flatMap((name) => {
    const live = network.devices.get(name);
    if (!live)
      return problem(
        "device-missing",
        interfaceSubject(name),
        `There is no device ${name}. It is used as soon as it appears.`,
      );
    const actual = prefixesOf(live).map(hostOf);
    const absent =
      podDevices.find((device) => device.name === name)?.addresses.filter((address) => !actual.includes(address)) ?? [];
    const message = `The annotations give ${name} ${absent.join(", ")}, but it has ${actual.join(", ") || "no address"}. The device's own is used.`;
    return absent.length > 0 ? problem("address-differs", interfaceSubject(name), message) : [];
  });
}

export function liveProblems(
  site: Site,
  network: Network,
  { wans, policies, gateways, slices }: Pick<Status, "wans" | "policies" | "gateways" | "slices">,
  services: ObservedServices,
): Problem[] {
  const degraded = policies.flatMap(({ name, members }) =>
    members.flatMap(({ wan, unfit }) =>
      unfit
        ? problem(
            "wan-degraded",
            { object: `Policy/${name}` },
            `WAN ${wan} fails the policy's thresholds: ${unfit}. Check the line with its provider, or raise the policy's thresholds.`,
          )
        : [],
    ),
  );
  return [
    ...deviceProblems(site, network),
    ...wanProblems(site, wans, policies),
    ...budgetProblems(wans),
    ...degraded,
    ...sliceProblems(site, slices, gateways, services),
    ...conntrackProblems(network),
    ...gatewayProblems(gateways),
    ...gatewayBudgetProblems(gateways),
    ...gateways.flatMap(multipathProblems),
    ...fastLaneProblems(site, gateways),
    ...refusingPeers(site, gateways),
  ];
}
