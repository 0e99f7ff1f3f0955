// What a server pushes to its client, before the options that follow from the handshake.
//
// Up to 2.6, OpenVPN compares a new push reply with its last one, word for word and in order. If they differ it makes
// its device again, and the routes on that device are lost. KubeSlice's operator puts them back only every two minutes.
import type { Pairing } from "../slices/model.ts";

export interface Pushes {
  forAny: string[];
  /** These follow, for a client that is no slicegate. It has nothing else to notice a dead link by. */
  forStock: string[];
}

function keepalive(pingSeconds: number, restartSeconds: number): string[] {
  return [`ping ${pingSeconds}`, `ping-restart ${restartSeconds}`];
}

/** With a Secret of upstream's, what its server would push, unless the slice asks for the short keepalive. */
export function pushesOf({ role, local, profile }: Pairing, isShort: boolean): Pushes {
  if (role === "Client") return { forAny: [], forStock: [] };
  const [topology, gateway] = ["topology subnet", `route-gateway ${local.vpnIp}`];
  const upstream = isShort ? undefined : profile.upstreamPushes;
  if (!upstream) return { forAny: [topology, gateway], forStock: keepalive(1, 5) };
  return {
    forAny: [...upstream.resolvers.map((address) => `dhcp-option DNS ${address}`), gateway, topology],
    forStock: upstream.keepaliveSeconds ? keepalive(...upstream.keepaliveSeconds) : [],
  };
}
