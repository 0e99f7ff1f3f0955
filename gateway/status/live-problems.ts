// The problems that only a running daemon can see, as they compare the inputs with the devices and the probes.
import { hasWayOut } from "../../cnf/routing/wans.ts";
import { hostOf } from "../../native/values/address.ts";
import { distinct } from "../../native/values/diff.ts";
import { prefixesOf, type Network } from "../../native/values/network.ts";
import { interfaceSubject, problem, type Problem } from "../../native/values/problem.ts";
import type { Site } from "../site/site.ts";
import { sliceProblems } from "./slices.ts";
import type { Status, WanStatus } from "./types.ts";

function deviceProblems({ roles, around: { podDevices } }: Site, network: Network): Problem[] {
  return distinct([...roles.wans, ...roles.lans, ...roles.attachments]).flatMap((name) => {
    const live = network.devices.get(name);
    if (!live)
      return problem(
        "device-missing",
        interfaceSubject(name),
        `There is no device ${name}. It is used as soon as it appears.`,
      );
    const held = prefixesOf(live).map(hostOf);
    const absent =
      podDevices.find((device) => device.name === name)?.addresses.filter((address) => !held.includes(address)) ?? [];
    const message = `The annotations give ${name} ${absent.join(", ")}, but it has ${held.join(", ") || "no address"}. The device's own is used.`;
    return absent.length > 0 ? problem("address-differs", interfaceSubject(name), message) : [];
  });
}

function wanProblems({ multiWan: { wans }, roles }: Site, statuses: readonly WanStatus[]): Problem[] {
  if (wans.length === 0 && roles.annotated.length > 0) {
    const message =
      "No annotated device has a next hop, so there is no WAN: tunnels use the default route, and nothing else " +
      "is forwarded out. To make a device a WAN, set wans.<device>.nextHop.";
    return [problem("no-wan", { object: "Site" }, message)];
  }
  return wans.flatMap((wan, index) => {
    const { name, device, tracking, nextHop } = wan;
    const subject = interfaceSubject(device);
    if (!wan.enabled) return [];
    if (!hasWayOut(wan))
      return problem("next-hop-missing", subject, `WAN ${name} has no next hop. Set wans.${device}.nextHop.`);
    const reason = statuses[index]?.reason;
    const probed = tracking.targets.length === 0 ? "Nothing is probed" : "Only the next hop is probed";
    const blind = `${probed} on WAN ${name}, so a failure beyond it goes unseen. Set wans.${device}.track.targets.`;
    const unresolved = statuses[index]?.tracker?.targets.filter(({ state }) => state === "unresolved") ?? [];
    return [
      ...unresolved.map(({ target }) =>
        problem(
          "target-unresolved",
          subject,
          `The target ${target} of WAN ${name} does not resolve, and is not probed. Check the name and the pod's DNS.`,
        ),
      ),
      ...(tracking.targets.every((target) => target === nextHop) ? [problem("tracking-next-hop", subject, blind)] : []),
      ...(reason ? [problem("wan-offline", subject, `WAN ${name} is offline: ${reason}.`)] : []),
    ];
  });
}

export function liveProblems(
  site: Site,
  network: Network,
  { wans, policies, gateways, slices }: Pick<Status, "wans" | "policies" | "gateways" | "slices">,
): Problem[] {
  const degraded = policies.flatMap(({ name, members }) =>
    members.flatMap(({ wan, unfit }) =>
      unfit
        ? problem("wan-degraded", { object: `Policy/${name}` }, `WAN ${wan} fails the policy's thresholds: ${unfit}.`)
        : [],
    ),
  );
  const down = gateways
    .filter(({ state }) => state === "down")
    .map(({ name, namespace, reason = "" }) =>
      problem("gateway-down", { object: `WorkerSliceGateway/${name}`, namespace }, `No path is up: ${reason}.`),
    );
  const poor = gateways.flatMap(({ name, namespace, paths }) =>
    paths
      .filter(({ standing }) => standing === "poor")
      .map(({ id, reason = "" }) =>
        problem(
          "path-poor",
          { object: `WorkerSliceGateway/${name}`, namespace },
          `Path ${id} is used only if no other works: ${reason}.`,
        ),
      ),
  );
  return [
    ...deviceProblems(site, network),
    ...wanProblems(site, wans),
    ...degraded,
    ...sliceProblems(site, slices, gateways),
    ...down,
    ...poor,
  ];
}
