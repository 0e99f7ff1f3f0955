import { createSocket } from "node:dgram";
import { once } from "node:events";
import { constants } from "node:os";
import { ikePorts } from "../../cnf/ipsec/numbers.ts";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";

export const stopRemedy = "Stop it, as with: systemctl disable --now strongswan (or strongswan-starter)";

async function isTaken(port: number): Promise<boolean> {
  const socket = createSocket("udp4");
  try {
    await once(socket.bind(port), "listening");
    return false;
  } catch (error) {
    if (errnoOf(error) === constants.errno.EADDRINUSE) return true;
    const remedy = errnoOf(error) === constants.errno.EACCES ? ". That needs CAP_NET_BIND_SERVICE" : "";
    throw new Failure(`UDP port ${port} cannot be opened: ${reasonOf(error)}${remedy}`);
  } finally {
    await new Promise<void>((resolve) => socket.close(resolve));
  }
}

/** Returns a port of IKE that another program has. Throws a Failure if one cannot be opened for another reason. */
export async function takenPort(): Promise<number | undefined> {
  for (const port of ikePorts) if (await isTaken(port)) return port;
  return undefined;
}

/** Throws a Failure unless IKE's ports are free. charon would start without them, and then send nothing. */
export async function requireFreePorts(): Promise<void> {
  const port = await takenPort();
  if (port !== undefined) throw new Failure(`another program has UDP port ${port}. ${stopRemedy}`);
}
