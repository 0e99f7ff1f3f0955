// The real clock, sockets, counters and tunnels, for gateway/paths.
import { randomInt } from "node:crypto";
import { unlessRefused } from "../../native/errors/failure.ts";
import { ifbName, type DeviceName } from "../../native/net/device-name.ts";
import { isTunnelDevice, type Network } from "../../native/net/network.ts";
import { readPacketCounts } from "../../native/netlink/counters.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { findTcpSegments, readTcpSegments } from "../../native/netlink/tcp-segments.ts";
import { EchoSocket } from "../../native/sockets/echo.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { nextBeatMs } from "../../native/timers/beat.ts";
import { mostBurstBytesAt } from "../../tc/line.ts";
import { readClassStats } from "../../tc/stats.ts";
import { classIds } from "../../tc/tree.ts";
import type { TunnelSpec } from "../engines/engine.ts";
import { pushesOf } from "../engines/pushes.ts";
import type { DesiredTunnel, Tunnels } from "../engines/tunnels.ts";
import type {
  ChannelPort,
  Clock,
  Counters,
  KeyStore,
  PathPorts,
  ProbeTransport,
  QueueState,
  TunnelControl,
  TunnelPlan,
} from "../paths/ports.ts";
import { allWansIfb, gatewayIfb } from "../site/plan-shared-queues.ts";
import type { Site } from "../site/site.ts";
import type { Path } from "../slices/model.ts";
import { pathMark } from "../slices/numbers.ts";
import { allowedSources } from "../slices/topology/allowed.ts";
import type { Duty } from "./ha/duty.ts";

/** What the paths were last told to follow. */
export interface Followed {
  site: Site;
  network: Network;
}

export interface PathPortsParts {
  socket: NetlinkSocket;
  tunnels: Tunnels;
  keyStore: KeyStore;
  channel: ChannelPort;
  duty: Duty;
  followed: () => Followed | undefined;
  isRetiring: (path: Path) => boolean;
  canRedirect: () => boolean | undefined;
  canHash: () => boolean;
}

const systemClock: Clock = {
  nowMs: () => performance.now(),
  wallMs: () => Date.now(),
  nextBeatMs,
  alarm: (onRing) => new Alarm(onRing),
  after: (delayMs, action) => setTimeout(action, delayMs).unref(),
};

const echoTransport: ProbeTransport = {
  open({ device, linkLocal }, deviceIndex, onEcho) {
    const overhear = { address: linkLocal.local, onEcho };
    const socket = unlessRefused(() => new EchoSocket({ family: 4, device, deviceIndex }, 0, { overhear }));
    return (
      socket && {
        send: (payload, onAnswer) => socket.send(linkLocal.peer, "", onAnswer, payload),
        drain: () => socket.drain(),
        close: () => socket.close(),
      }
    );
  },
};

function kernelCounters({ socket, followed }: PathPortsParts): Counters {
  function readClass(device: DeviceName | undefined, id: number): QueueState {
    const network = followed()?.network;
    const index = device && (network?.devices.get(device) ?? network?.ifbs?.get(device))?.index;
    const stats = index ? unlessRefused(() => readClassStats(socket, index, id).get(id)) : undefined;
    return stats ?? { drops: 0, backlogBytes: 0 };
  }
  return {
    packets: () => unlessRefused(() => readPacketCounts(socket)) ?? new Map(),
    queues({ device, slice, gatewayKey }, uplink) {
      const siblings = followed()?.site.gatewayPaths.get(gatewayKey);
      const passed = [
        ...[device, siblings && gatewayIfb(siblings)].map((name) => readClass(name, classIds.fast)),
        ...[uplink?.device, allWansIfb].map((name) => readClass(name, classIds.slice(slice.number))),
      ];
      const sum = (name: keyof QueueState): number => passed.reduce((total, queue) => total + queue[name], 0);
      const arriving = readClass(uplink?.wan && ifbName("down", uplink.wan.number), classIds.slice(slice.number));
      return { drops: sum("drops") + arriving.drops, backlogBytes: sum("backlogBytes") };
    },
    tcpSegments(path, id) {
      if (id) return unlessRefused(() => readTcpSegments(id));
      const claim = followed()?.site.claim;
      const end = path.pairing.role === "Server" ? "local" : "remote";
      return claim && unlessRefused(() => findTcpSegments(end, path.port, pathMark(claim, path).value));
    },
  };
}

/** Undefined while the path's device is not there. */
function desiredTunnel(
  { path, profile, dial, uplink, restarts, standbyRank: rank, mtu, isMetered, isOverBudget }: TunnelPlan,
  { site, network }: Followed,
): DesiredTunnel | undefined {
  const { device, port, pairing, slice } = path;
  const live = network.devices.get(device);
  if (!live || !isTunnelDevice(live)) return undefined;
  const { role, protocol, local, remote } = pairing;
  const common = {
    role,
    protocol,
    local,
    remote,
    gatewayKey: path.gatewayKey,
    device,
    deviceIndex: live.index,
    port,
    mark: pathMark(site.claim, path).value,
    restarts,
  };
  const spec: TunnelSpec =
    profile.type === "Wireguard"
      ? { type: profile.type, profile, ...common }
      : {
          type: profile.type,
          profile,
          renegotiateSeconds: site.keyOptions.renegotiateSeconds,
          pushes: pushesOf(pairing, slice.shortKeepalive === true),
          ...common,
        };
  return {
    spec,
    dial,
    sources: allowedSources(path),
    sending: {
      burstBytes: mostBurstBytesAt(slice, site.slices, uplink?.wan?.uploadKbps, uplink?.uploadShare),
      standby: { rank, mtu, isMetered, isOverBudget },
      classes: { multipath: slice.multipath, classes: slice.classes },
    },
  };
}

function tunnelControl({ tunnels, followed, duty }: PathPortsParts): TunnelControl {
  const desired = new Map<string, DesiredTunnel>();
  function update(plans: readonly TunnelPlan[]): void {
    const current = followed();
    for (const plan of plans) {
      const tunnel = current && duty.runs(plan.path) && desiredTunnel(plan, current);
      if (tunnel) desired.set(plan.path.key, tunnel);
    }
    tunnels.run(desired);
  }
  return {
    report: ({ key }) => tunnels.report(key),
    run(plans) {
      desired.clear();
      update(plans);
    },
    update,
  };
}

export function realPathPorts(parts: PathPortsParts): PathPorts {
  return {
    clock: systemClock,
    probes: echoTransport,
    counters: kernelCounters(parts),
    tunnels: tunnelControl(parts),
    keyStore: parts.keyStore,
    channel: parts.channel,
    randomBelow: (count) => randomInt(count),
    partner: parts.duty,
    isRetiring: (path) => parts.isRetiring(path) || parts.duty.isLeaving(path),
    canRedirect: parts.canRedirect,
    canHash: parts.canHash,
  };
}
