import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { Failure } from "../../native/errors/failure.ts";
import { parseJson } from "../../native/parsing/json.ts";
import { replyLine, socketAddress, type ControlCommand } from "./protocol.ts";

/** Connects to the control socket in `folder`. Throws the system's error if it cannot. */
export async function connectControl(folder: string): Promise<Socket> {
  const { path, release } = await socketAddress(folder);
  try {
    const socket = connect(path);
    await once(socket, "connect");
    return socket;
  } finally {
    await release();
  }
}

/** Runs one command, and closes the socket. Throws a Failure if the daemon refuses, or leaves with no answer. */
export async function callControl<Request, Answer>(
  socket: Socket,
  command: ControlCommand<Request, Answer>,
  request: NoInfer<Request>,
  onProgress: (message: string) => void,
): Promise<Answer> {
  socket.write(`${JSON.stringify({ command: command.name, request })}\n`);
  try {
    for await (const line of createInterface({ input: socket })) {
      const reply = parseJson(replyLine, line);
      if (reply && "refusal" in reply) throw new Failure(reply.refusal);
      if (reply && "progress" in reply) {
        onProgress(reply.progress);
        continue;
      }
      const { success, data } = command.answer.safeParse(reply?.answer);
      if (!success) throw new Failure("The daemon's answer cannot be read. Use the daemon's own release.");
      return data;
    }
  } catch (error) {
    // A reset of the connection means the same as its end.
    if (error instanceof Failure) throw error;
  } finally {
    socket.destroy();
  }
  throw new Failure('The daemon left before it answered. "slicegate status" shows whether the command took effect.');
}
