import { isIfbName } from "../net/device-name.ts";
import type { Network } from "../net/network.ts";
import { listDevices } from "./devices.ts";
import { listDefaultRoutes } from "./routes.ts";
import type { NetlinkSocket } from "./socket.ts";

export function readNetwork(socket: NetlinkSocket): Network {
  const devices = listDevices(socket);
  const ifbs = new Map([...devices].filter(([name, { isIfb }]) => isIfb && isIfbName(name)));
  for (const name of ifbs.keys()) devices.delete(name);
  return { devices, ifbs, defaultRoutes: listDefaultRoutes(socket, devices) };
}
