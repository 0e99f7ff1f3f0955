import { randomInt } from "node:crypto";
import { request } from "node:http";
import { isIP, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import { encode } from "dns-packet";
import type { Address } from "../../native/net/address.ts";
import { ArpSocket } from "../../native/sockets/arp.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { dialTcp, exchangeUdp, type Cancel } from "../../native/sockets/dial.ts";
import { EchoSocket } from "../../native/sockets/echo.ts";
import type { Tracking } from "./options.ts";

/** One way of asking a target for a sign of life. None starts a process. */
export interface Prober {
  /** Calls `onAnswer` once at most, and never before it returns. A probe that cannot be sent is just not answered. */
  send(address: Address, name: string, onAnswer: () => void): Cancel;
  /** Delivers the answers that wait, where they can be read at once. */
  drain?(): void;
  close?(): void;
}

/** Any HTTP answer will do. Nothing in it is used, so the certificate is not checked, and an address can be a target. */
function askHttp(stream: Socket, name: string, secure: boolean, onAnswer: () => void): Socket {
  const servername = isIP(name) === 0 ? name : undefined;
  const socket = secure ? connectTls({ socket: stream, servername, rejectUnauthorized: false }) : stream;
  const headers = { host: isIP(name) === 6 ? `[${name}]` : name, connection: "close", "user-agent": "slicegate" };
  request({ method: "HEAD", headers, createConnection: () => socket }, onAnswer)
    .on("error", () => undefined)
    .end();
  return socket;
}

function httpProber(binding: Binding, port: number, secure: boolean): Prober {
  return {
    send(address, name, onAnswer) {
      let socket: Socket | undefined;
      const cancel = dialTcp(binding, address, port, (outcome) => {
        if (outcome !== "refused") socket = askHttp(outcome, name, secure, onAnswer);
      });
      return () => {
        socket?.destroy();
        cancel();
      };
    },
  };
}

function dnsProber(binding: Binding, port: number): Prober {
  return {
    send(address, _, onAnswer) {
      // Every resolver can answer for the root from its cache, and even a refusal shows that it was reached.
      const query = encode({
        type: "query",
        id: randomInt(0x10000),
        flags: 0x100,
        questions: [{ type: "NS", name: "." }],
      });
      return exchangeUdp(binding, address, port, query, (reply) => {
        if (reply !== "refused" && reply.subarray(0, 2).equals(query.subarray(0, 2))) onAnswer();
      });
    },
  };
}

export function openProber(binding: Binding, { method, port, size, ttl }: Tracking): Prober {
  switch (method) {
    case "ping":
      return new EchoSocket(binding, size, { ttl });
    case "arp":
      return new ArpSocket(binding);
    // For these two a refusal is an answer: it came from the target.
    case "tcp":
      return { send: (address, _, onAnswer) => dialTcp(binding, address, port, onAnswer) };
    case "udp":
      return { send: (address, _, onAnswer) => exchangeUdp(binding, address, port, Buffer.alloc(size), onAnswer) };
    case "http":
    case "https":
      return httpProber(binding, port, method === "https");
    case "dns":
      return dnsProber(binding, port);
  }
}
