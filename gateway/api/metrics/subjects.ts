// The things that metrics are about, and the labels that name them.
import { isConnected } from "../../status/site-list.ts";
import type {
  DeviceStatus,
  GatewayStatus,
  IpsecTunnelStatus,
  PathStatus,
  PeerSite,
  Problem,
  Status,
} from "../../status/types.ts";
import { metricsOf } from "./family.ts";

/** Two series may not have the same labels, so a name that two namespaces share is given with its namespace. */
function namedGateways({ gateways }: Status): GatewayStatus[] {
  const uses = new Map<string, number>();
  for (const { name } of gateways) uses.set(name, (uses.get(name) ?? 0) + 1);
  return gateways.map((gateway) =>
    uses.get(gateway.name) === 1 ? gateway : { ...gateway, name: `${gateway.namespace ?? ""}/${gateway.name}` },
  );
}

function allPaths(status: Status): (PathStatus & { gateway: GatewayStatus })[] {
  return namedGateways(status).flatMap((gateway) => gateway.paths.map((path) => ({ ...path, gateway })));
}

function allInterfaces({
  interfaces,
  implicitUplink,
  devices,
}: Status): { name: string; role: string; live: DeviceStatus | undefined }[] {
  const isListed = interfaces.some(({ name }) => name === implicitUplink);
  const uplinks = implicitUplink === undefined || isListed ? [] : [{ name: implicitUplink, role: "uplink" }];
  return [...interfaces, ...uplinks].map(({ name, role }) => ({
    name,
    role,
    live: devices.find((device) => device.name === name),
  }));
}

function problemCounts({ problems }: Status): (Problem & { count: number })[] {
  const kinds = new Map<string, Problem & { count: number }>();
  for (const problem of problems) {
    const key = `${problem.code} ${problem.severity}`;
    kinds.set(key, { ...problem, count: (kinds.get(key)?.count ?? 0) + 1 });
  }
  return [...kinds.values()];
}

const gatewayLabels = {
  gateway: ({ name }: GatewayStatus) => name,
  slice: ({ slice }: GatewayStatus) => slice,
  peer: ({ peer }: GatewayStatus) => peer,
};

const pathLabels = {
  gateway: ({ gateway }: { gateway: GatewayStatus }) => gateway.name,
  slice: ({ gateway }: { gateway: GatewayStatus }) => gateway.slice,
  path: ({ id }: PathStatus) => String(id),
};

export const ofDaemon = metricsOf((status) => [status]);

export const ofInterface = metricsOf(allInterfaces, { device: ({ name }) => name, role: ({ role }) => role });

/** What is disabled is meant to be down, and must raise no alert. */
export const ofWan = metricsOf(({ wans }) => wans.filter(({ state }) => state !== "disabled"), {
  wan: ({ name }) => name,
  device: ({ device }) => device,
  family: ({ family }) => family,
});

export const ofGateway = metricsOf(
  (status) => namedGateways(status).filter(({ state }) => state !== "disabled" && state !== "standby"),
  gatewayLabels,
);

export const ofGatewayState = metricsOf(namedGateways, { ...gatewayLabels, state: ({ state }) => state });

type Peer = GatewayStatus & { told: PeerSite };

function allPeers(status: Status): Peer[] {
  return namedGateways(status).flatMap((gateway) => (gateway.peerSite ? { told: gateway.peerSite, ...gateway } : []));
}

/** What a lost peer last told must not keep an alert firing. */
function connectedPeers(status: Status): Peer[] {
  return allPeers(status).filter(isConnected);
}

export const ofPeer = metricsOf(connectedPeers, gatewayLabels);

export const ofPeerReport = metricsOf(allPeers, gatewayLabels);

export const ofPeerInfo = metricsOf<Peer>(connectedPeers, {
  ...gatewayLabels,
  report: ({ told }) => told.report,
  version: ({ peerVersion }) => peerVersion,
  wan: ({ told }) => told.activeWan,
});

export const ofPeerWan = metricsOf(
  (status) =>
    connectedPeers(status).flatMap((peer) =>
      peer.told.wans.flatMap((wan) => (wan.state === "disabled" ? [] : { wan, ...peer })),
    ),
  { ...gatewayLabels, wan: ({ wan }) => wan.name },
);

/** The codes are a peer's to choose, so they are no label. */
export const ofPeerProblems = metricsOf(
  (status) =>
    connectedPeers(status)
      .filter(({ told }) => told.report === "told")
      .flatMap((peer) => ["error", "warning"].map((severity) => ({ severity, ...peer }))),
  { ...gatewayLabels, severity: ({ severity }) => severity },
);

export const ofPath = metricsOf(allPaths, pathLabels);

export const ofPathPlace = metricsOf(allPaths, {
  ...pathLabels,
  device: ({ device }) => device,
  wan_device: ({ wan }) => wan,
  engine: ({ engine }) => engine,
});

type Traffic = NonNullable<GatewayStatus["traffic"]>[number] & { gateway: GatewayStatus };

function allTraffic(status: Status): Traffic[] {
  return namedGateways(status).flatMap((gateway) => gateway.traffic?.map((one) => ({ ...one, gateway })) ?? []);
}

const trafficLabels = { gateway: pathLabels.gateway, slice: pathLabels.slice, class: (one: Traffic) => one.class };

export const ofTraffic = metricsOf(allTraffic, trafficLabels);

export const ofTrafficMode = metricsOf(allTraffic, { ...trafficLabels, mode: ({ multipath }) => multipath });

export const ofTrafficPath = metricsOf(
  (status) =>
    allTraffic(status).flatMap((one) =>
      one.gateway.paths.map(({ id }) => ({
        ...one,
        id,
        percent: one.paths.find((path) => path.id === id)?.percent ?? 0,
      })),
    ),
  { ...trafficLabels, path: ({ id }) => String(id) },
);

/** On a standby the tunnels are meant to be down. A name that two namespaces share is given with its namespace. */
function ipsecTunnels({ ipsec }: Status): IpsecTunnelStatus[] {
  const tunnels = ipsec?.tunnels.filter(({ state }) => state !== "standby") ?? [];
  return tunnels.map((tunnel) =>
    tunnels.some((other) => other !== tunnel && other.object === tunnel.object)
      ? { ...tunnel, object: `${tunnel.namespace ?? ""}/${tunnel.object}` }
      : tunnel,
  );
}

const ipsecLabels = { tunnel: ({ object }: IpsecTunnelStatus) => object };

export const ofIpsecTunnel = metricsOf(ipsecTunnels, ipsecLabels);

export const ofIpsecState = metricsOf(ipsecTunnels, {
  ...ipsecLabels,
  state: ({ state }) => state,
  fault: ({ fault }) => fault,
});

export const ofLine = metricsOf(({ lines }) => lines, {
  device: ({ device }) => device,
  direction: ({ direction }) => direction,
});

export const ofQueue = metricsOf(({ queues }) => queues, {
  device: ({ device }) => device,
  class: (queue) => queue.class,
  slice: ({ slice }) => slice,
  gateway: ({ gateway }) => gateway,
});

export const ofSlice = metricsOf(({ slices }) => slices, { slice: ({ name }) => name });

export const ofProblems = metricsOf(problemCounts, { code: ({ code }) => code, severity: ({ severity }) => severity });

export const ofDnsResponses = metricsOf(({ dns }) => Object.entries(dns.responses), { code: ([code]) => code });
