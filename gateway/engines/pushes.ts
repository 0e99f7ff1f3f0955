// What a server pushes to its client, before the options that follow from the handshake.
//
// Up to 2.6, OpenVPN compares a new push reply with its last one, word for word and in order. If they differ it makes
// its device again, and the routes on that device are lost. KubeSlice's operator puts them back only every two minutes.
import type { Pairing } from "../slices/model.ts";

export interface Pushes {
  forAny: string[];
  /** Pushed after those, to a client that is not a slicegate. It has no probes, so it needs a keepalive. */
  forStock: string[];
}

function keepalive(pingSeconds: number, restartSeconds: number): string[] {
  return [`ping ${pingSeconds}`, `ping-restart ${restartSeconds}`];
}

/** Returns a server's pushes. With a Secret from KubeSlice they match its own server's, unless `isShort` asks for our keepalive. */
export function pushesOf({ role, local, profile }: Pairing, isShort: boolean): Pushes {
  if (role === "Client" || profile.type !== "OpenVPN") return { forAny: [], forStock: [] };
  const topology = "topology subnet";
  const gateway = `route-gateway ${local.vpnIp}`;
  const upstream = isShort ? undefined : profile.upstreamPushes;
  if (!upstream) return { forAny: [topology, gateway], forStock: keepalive(1, 5) };
  return {
    forAny: [...upstream.resolvers.map((address) => `dhcp-option DNS ${address}`), gateway, topology],
    forStock: upstream.keepaliveSeconds ? keepalive(...upstream.keepaliveSeconds) : [],
  };
}
