import { createSocket } from "node:dgram";
import { once } from "node:events";
import { constants } from "node:os";
import { ikePorts } from "../../cnf/ipsec/numbers.ts";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";

const stopRemedy = "Stop it, as with: systemctl disable --now strongswan (or strongswan-starter)";

async function requireFreePort(port: number): Promise<void> {
  const socket = createSocket("udp4");
  try {
    await once(socket.bind(port), "listening");
  } catch (error) {
    if (errnoOf(error) === constants.errno.EADDRINUSE)
      throw new Failure(`another program has UDP port ${port}. ${stopRemedy}`);
    const remedy = errnoOf(error) === constants.errno.EACCES ? ". Give the daemon CAP_NET_BIND_SERVICE" : "";
    throw new Failure(`UDP port ${port} cannot be opened: ${reasonOf(error)}${remedy}`);
  } finally {
    await new Promise<void>((resolve) => socket.close(resolve));
  }
}

/** Throws a Failure unless IKE's ports are free. charon would start without them, and then send nothing. */
export async function requireFreePorts(): Promise<void> {
  for (const port of ikePorts) await requireFreePort(port);
}
