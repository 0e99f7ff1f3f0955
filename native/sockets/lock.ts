import { once } from "node:events";
import { constants } from "node:os";
import { createServer } from "node:net";
import { errnoOf } from "../errors/failure.ts";

/**
 * Makes this process the only slicegate that writes to this network namespace, or returns false. An abstract socket
 * belongs to the namespace and goes with its process, so the lock can never be stale.
 */
export async function lockNamespace(): Promise<boolean> {
  // Node versions differ in whether they pad an abstract name, so this one fills the address.
  const server = createServer((visitor) => visitor.destroy()).listen("\0slicegate".padEnd(108, "."));
  try {
    await once(server.unref(), "listening");
    return true;
  } catch (error) {
    if (errnoOf(error) === constants.errno.EADDRINUSE) return false;
    throw error;
  }
}
