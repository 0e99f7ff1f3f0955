// TCP and UDP from a socket that is bound to a device and marked, which Node's own sockets cannot be.
import { Socket } from "node:net";
import { constants } from "node:os";
import type { RawSocket } from "../addon/load.ts";
import { errnoOf } from "../errors/failure.ts";
import type { Address } from "../net/address.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { ignoringErrno, openBound, socketAddress, socketTypes, type Binding } from "./binding.ts";

/** Closes what was opened. It may be called more than once. */
export type Cancel = () => void;

/** Calls back if the target accepts or refuses. If it cannot be reached, nothing happens. `prepare` may bind the socket or set options. */
export function dialTcp(
  binding: Binding,
  address: Address,
  port: number,
  onOutcome: (outcome: Socket | "refused") => void,
  prepare?: (socket: RawSocket) => void,
): Cancel {
  let stream: Socket | undefined;
  const remote = socketAddress(address, port);
  const raw = ignoringErrno(() =>
    openBound(binding, [addressFamilies[binding.family], socketTypes.stream, 0], (socket) => {
      prepare?.(socket);
      socket.connect(remote);
      socket.onReady("write", () => {
        try {
          // A second call reports how the first one ended.
          socket.connect(remote);
        } catch (error) {
          socket.close();
          if (errnoOf(error) === constants.errno.ECONNREFUSED) onOutcome("refused");
          return;
        }
        stream = new Socket({ fd: socket.release(), readable: true, writable: true }).on("error", () => undefined);
        onOutcome(stream);
      });
    }),
  );
  return () => {
    raw?.close();
    stream?.destroy();
  };
}

/** Sends one datagram, and calls back with the first reply or with the target's "port unreachable". */
export function exchangeUdp(
  binding: Binding,
  address: Address,
  port: number,
  data: Buffer,
  onReply: (reply: Buffer | "refused") => void,
): Cancel {
  const remote = socketAddress(address, port);
  const raw = ignoringErrno(() =>
    openBound(binding, [addressFamilies[binding.family], socketTypes.datagram, 0], (socket) => {
      socket.connect(remote);
      socket.send(data, remote);
      socket.onReady("read", () => {
        const buffer = Buffer.alloc(512);
        let reply: Buffer | "refused" | undefined;
        try {
          const length = socket.receive(buffer);
          if (length < 0) return;
          reply = buffer.subarray(0, length);
        } catch (error) {
          if (errnoOf(error) === constants.errno.ECONNREFUSED) reply = "refused";
        }
        socket.close();
        if (reply) onReply(reply);
      });
    }),
  );
  return () => raw?.close();
}
