import type { Socket } from "node:net";
import { constants } from "node:os";
import { dirname, resolve } from "node:path";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";
import { isNamespaceLocked } from "../../native/sockets/lock-holder.ts";
import { callControl, connectControl } from "../control/client.ts";
import { socketName, type ControlCommand } from "../control/protocol.ts";
import { statusOrFailure } from "./client.ts";
import { defaultStateDir, type ClientFlags } from "./flags.ts";
import { printable } from "./terminal.ts";

export interface ControlFlags extends ClientFlags {
  /** Undefined unless it is given, by a flag or in the environment. */
  stateDir?: string;
}

function unreachable(folder: string, error: unknown, remedy: string): Failure {
  const lead = `Cannot open ${resolve(folder, socketName)}: ${reasonOf(error)}.`;
  return new Failure(`${lead} ${errnoOf(error) === constants.errno.EACCES ? "Run this command as root." : remedy}`);
}

/**
 * Connects to the socket in `--state-dir`. With no such flag, the daemon that answers on REST says where its socket is,
 * since the default folder may belong to the daemon of another network namespace.
 */
async function findDaemon(flags: ControlFlags): Promise<Socket> {
  const ask = (): ReturnType<typeof statusOrFailure> => statusOrFailure(flags);
  let status = flags.stateDir === undefined ? await ask() : undefined;
  if (status instanceof Failure && !isNamespaceLocked())
    throw new Failure('No daemon runs in this network namespace. Start "slicegate run", or give its --state-dir.');
  const told = status instanceof Failure ? undefined : status?.controlSocket;
  const folder = flags.stateDir ?? (told === undefined ? defaultStateDir : dirname(told));
  try {
    return await connectControl(folder);
  } catch (error) {
    status ??= await ask();
    if (status instanceof Failure) throw unreachable(folder, error, 'Start "slicegate run", or give its --state-dir.');
    const { controlSocket, problems } = status;
    if (controlSocket === undefined)
      throw new Failure("The daemon is of an earlier release, and takes no commands. Restart it on this one.");
    const fault = problems.find(({ object }) => object === `File/${controlSocket}`);
    if (fault) throw new Failure(fault.message);
    const remedy =
      resolve(folder) === dirname(controlSocket)
        ? "Run this command where the daemon runs, in its own container."
        : `Give the daemon's folder: --state-dir ${dirname(controlSocket)}`;
    throw unreachable(folder, error, remedy);
  }
}

/** Has the daemon run a command, and prints its progress on standard error. Throws a Failure that says what to do. */
export async function askDaemon<Request, Answer>(
  command: ControlCommand<Request, Answer>,
  request: NoInfer<Request>,
  flags: ControlFlags,
): Promise<Answer> {
  return callControl(await findDaemon(flags), command, request, (message) => console.error(printable(message)));
}
