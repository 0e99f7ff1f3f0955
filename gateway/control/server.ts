import type { Socket } from "node:net";
import type { Logger } from "pino";
import { Failure, messageOf } from "../../native/errors/failure.ts";
import { parseJson } from "../../native/parsing/json.ts";
import { requestLine, type ControlCommand, type ReplyLine } from "./protocol.ts";

const maxRequestLength = 64 * 1024;
const requestTimeoutMs = 10_000;

/** What a command can do while it runs. */
export interface ControlCall {
  /** Aborted when the client leaves, as by Ctrl-C, or the daemon stops. */
  signal: AbortSignal;
  /** Shows the user a sentence before the answer. */
  progress: (message: string) => void;
}

type Handler<Request, Answer> = (request: Request, call: ControlCall) => Answer | Promise<Answer>;

/** Runs the commands that arrive on the control socket's connections. */
export class ControlServer {
  private readonly handlers = new Map<string, Handler<unknown, unknown>>();
  private readonly connections = new Set<Socket>();

  constructor(private readonly log: Logger) {}

  /** Adds a command. To refuse, the handler throws a Failure, whose message the user sees. */
  handle<Request, Answer>(command: ControlCommand<Request, Answer>, handler: Handler<Request, NoInfer<Answer>>): void {
    this.handlers.set(command.name, (sent, call) => {
      const { success, data } = command.request.safeParse(sent);
      if (!success) throw new Failure(`The daemon cannot read this "${command.name}". Use the daemon's own release.`);
      return handler(data, call);
    });
  }

  accept(socket: Socket): void {
    const left = new AbortController();
    this.connections.add(socket);
    socket.on("error", () => undefined);
    socket.on("close", () => {
      this.connections.delete(socket);
      left.abort();
    });
    socket.setTimeout(requestTimeoutMs, () => socket.destroy());
    let received = "";
    const onData = (text: string): void => {
      received += text;
      if (received.length > maxRequestLength) return void socket.destroy();
      if (!received.includes("\n")) return;
      socket.off("data", onData).setTimeout(0);
      void this.run(received.slice(0, received.indexOf("\n")), socket, left.signal);
    };
    socket.setEncoding("utf8").on("data", onData);
  }

  /** Cancels the commands that still run. */
  stop(): void {
    for (const socket of this.connections) socket.destroy();
  }

  private async run(line: string, socket: Socket, signal: AbortSignal): Promise<void> {
    const send = (reply: ReplyLine): void => {
      if (socket.writable) socket.write(`${JSON.stringify(reply)}\n`);
    };
    const { command = "", request } = parseJson(requestLine, line) ?? {};
    try {
      const handler = this.handlers.get(command);
      if (!handler) throw new Failure(`The daemon has no command "${command}". Use the daemon's own release.`);
      this.log.info({ command, request }, "command");
      send({ answer: (await handler(request, { signal, progress: (progress) => send({ progress }) })) ?? null });
    } catch (error) {
      // A fault in a command must not end the daemon, which carries traffic.
      if (!(error instanceof Failure) && !signal.aborted) this.log.error({ command, err: error }, "a command failed");
      send({ refusal: messageOf(error) });
    }
    socket.end();
  }
}
