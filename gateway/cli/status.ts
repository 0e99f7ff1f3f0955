import type { GatewayStatus, PathStatus, PolicyStatus, QueueStatus, Status } from "../status/types.ts";
import { ask } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { describeProblems, report, table } from "./output.ts";

function milliseconds(ms: number | undefined): string {
  return ms === undefined ? "" : `${ms.toFixed(1)} ms`;
}

function rate(kbps: number): string {
  if (kbps === 0) return "";
  return kbps < 1000 ? `${kbps} kbit/s` : `${kbps / 1000} Mbit/s`;
}

function withActive({ state, active }: { state: string; active?: boolean }): string {
  return active ? `${state}, active` : state;
}

function pathState(path: PathStatus): string {
  const standing = ["good", "down"].includes(path.standing) ? [] : [path.standing];
  return [withActive(path), ...standing, ...(path.keys === "old" ? ["old keys"] : [])].join(", ");
}

function queueRow(queue: QueueStatus): (string | number)[] {
  const { device, class: kind, slice, gateway, rateKbps, ceilingKbps, sentBytes, drops, backlogBytes } = queue;
  const name = gateway ? `${kind} lane of ${gateway}` : slice ? `${kind} ${slice}` : kind;
  return [device, name, rate(rateKbps), rate(ceilingKbps), sentBytes, drops, backlogBytes];
}

function gatewayRows({ name, role, remoteSubnet, state, paths }: GatewayStatus): (string | undefined)[][] {
  const own = [name, role, remoteSubnet, state];
  const rows = paths.map((path, index) => [
    ...(index === 0 ? own : own.map(() => " ")),
    `${path.id}: ${pathState(path)}`,
    path.wan,
    milliseconds(path.rttMs),
    path.cipher,
  ]);
  return rows.length > 0 ? rows : [own];
}

function policyRow({ name, members, lastResort }: PolicyStatus): string[] {
  const used = members
    .filter(({ percent }) => percent > 0)
    .map(({ wan, percent }) => `${wan} ${Math.round(percent)} %`);
  return [
    name,
    used.join(", "),
    members
      .filter(({ percent }) => percent === 0)
      .map(({ wan }) => wan)
      .join(", "),
    lastResort,
  ];
}

function sections({
  cluster,
  ready,
  implicitUplink,
  interfaces,
  policies,
  gateways,
  slices,
  queues,
  problems,
}: Status): string[] {
  const uplink = implicitUplink ? `, no WAN (tunnels use ${implicitUplink})` : "";
  return [
    `${cluster ? `Cluster ${cluster}` : "slicegate"}: ${ready ? "ready" : "not ready"}${uplink}`,
    table(
      ["INTERFACE", "ROLE", "NETWORK", "STATE", "ADDRESSES", "NEXT HOP", "METRIC", "RTT"],
      interfaces.map((one) => [
        one.name,
        one.role,
        one.network,
        withActive(one),
        one.addresses.join(" "),
        one.nextHop,
        one.metric,
        milliseconds(one.rttMs),
      ]),
    ),
    // The default policy alone says no more than the interfaces do.
    table(
      ["POLICY", "USES", "STANDING BY", "LAST RESORT"],
      policies.length > 1 ? policies.filter(({ inUse }) => inUse).map(policyRow) : [],
    ),
    table(["GATEWAY", "ROLE", "TO", "STATE", "PATH", "WAN", "RTT", "CIPHER"], gateways.flatMap(gatewayRows)),
    table(
      ["SLICE", "INTERFACE", "SUBNET", "GUARANTEE", "CEILING", "PRIORITY", "DSCP", "APP PODS"],
      slices.map(({ name, interface: device, subnet, qos, appPods }) => [
        name,
        device,
        subnet,
        rate(qos.guaranteedKbps),
        rate(qos.ceilingKbps),
        qos.priority,
        qos.dscpClass,
        appPods.length,
      ]),
    ),
    table(
      ["SLICE", "TRANSLATES", "TO"],
      slices.flatMap(({ name, expose, reach }) => [
        ...expose.map(({ address, port, protocol, to, target = "unresolved" }) => [
          name,
          `${address}:${port}/${protocol}`,
          to.startsWith(target) ? to : `${to} (${target})`,
        ]),
        ...reach.map(({ service, port, protocol, to }) => [name, `Service ${service}:${port}/${protocol}`, to]),
      ]),
    ),
    table(["DEVICE", "QUEUE", "SURE OF", "CEILING", "SENT BYTES", "DROPS", "WAITING BYTES"], queues.map(queueRow)),
    describeProblems(problems) || "No problems.",
  ];
}

export async function status(flags: ClientFlags): Promise<number> {
  const answer = await ask<Status>("/v1/status", "interfaces", flags);
  return report(answer, flags.json, () => sections(answer));
}
