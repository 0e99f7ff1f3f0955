import type { Network } from "../net/network.ts";
import { listDevices } from "./devices.ts";
import { listDefaultRoutes } from "./routes.ts";
import type { NetlinkSocket } from "./socket.ts";

export function readNetwork(socket: NetlinkSocket): Network {
  const devices = listDevices(socket);
  return { devices, defaultRoutes: listDefaultRoutes(socket, devices) };
}
