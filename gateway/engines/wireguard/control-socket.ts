// wireguard-go's control socket (https://www.wireguard.com/xplatform/).
//
// Left to itself, it listens on /var/run/wireguard/DEVICE.sock, and each network namespace of a host has a slg1. So it
// is given a socket whose name also has the namespace. It still ends unless the usual path exists, so an empty file
// stands there, which all daemons share and wg ignores.
import { chmodSync, existsSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { putString, putU16 } from "netlink/dist/structs.js";
import { addon } from "../../../native/addon/load.ts";
import { Failure, reasonOf } from "../../../native/errors/failure.ts";
import { parseAddress } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import type { WireGuardPeer } from "../../../native/netlink/wireguard.ts";
import { isDescriptorShortage } from "../../../native/process/descriptors.ts";
import { ignoringErrno, socketTypes } from "../../../native/sockets/binding.ts";
import { RequestNotMade } from "./implementation.ts";

export const socketFolder = "/var/run/wireguard";
export const socketFolderRemedy = "Under systemd, add RuntimeDirectory=wireguard to the unit";
const AF_UNIX = 1;
const answerMs = 10_000;

/** Short enough that a socket's name fits the 15 characters of a device's, as wg demands. */
function namespaceSuffix(): string {
  return `-${statSync("/proc/self/ns/net").ino.toString(36).slice(-7)}`;
}

function pathOf(name: string): string {
  return join(socketFolder, `${name}.sock`);
}

function makeStandIn(device: DeviceName): void {
  // wireguard-go reads both as `nobody`, whatever our umask is. It ends if the file is touched while it runs.
  const umask = process.umask(0o022);
  try {
    if (!existsSync(socketFolder)) ignoringErrno(() => mkdirSync(socketFolder));
    if (!existsSync(pathOf(device))) writeFileSync(pathOf(device), "", { flag: "a" });
  } finally {
    process.umask(umask);
  }
}

/** Removes the sockets that a killed daemon of this network namespace has left. */
export function removeControlSockets(): void {
  const names = ignoringErrno(() => readdirSync(socketFolder)) ?? [];
  for (const name of names.filter((one) => one.startsWith("slg") && one.endsWith(`${namespaceSuffix()}.sock`)))
    ignoringErrno(() => rmSync(join(socketFolder, name)));
}

/** What `get` answers, less the keys. */
export interface DeviceState {
  /** It has found its device up, and has opened its UDP socket. */
  isListening: boolean;
  peer: WireGuardPeer | undefined;
}

function parseState(answer: string): DeviceState {
  const value = (key: string): string | undefined => new RegExp(`^${key}=(.*)$`, "m").exec(answer)?.[1];
  const [host = "", port] = value("endpoint")?.split(":") ?? [];
  const address = parseAddress(host);
  const peer = {
    handshakeSeconds: Number(value("last_handshake_time_sec")),
    endpoint: address && { address, port: Number(port) },
    receivedBytes: Number(value("rx_bytes")),
    sentBytes: Number(value("tx_bytes")),
  };
  return { isListening: value("listen_port") !== undefined, peer: value("public_key") ? peer : undefined };
}

export class ControlSocket {
  /** What wg knows the device by. */
  readonly name: string;

  constructor(private readonly device: DeviceName) {
    this.name = device + namespaceSuffix();
  }

  /** Returns the descriptor of a listening socket that only root can connect to, for the caller to close. Throws a Failure. */
  listen(): number {
    const socket = new (addon().Socket)(AF_UNIX, socketTypes.stream, 0);
    try {
      makeStandIn(this.device);
      this.remove();
      socket.bind(Buffer.concat([putU16(AF_UNIX), putString(pathOf(this.name))]));
      // Nobody can connect before it listens.
      chmodSync(pathOf(this.name), 0o600);
      socket.listen();
      return socket.release();
    } catch (error) {
      socket.close();
      throw new Failure(
        `wireguard-go needs ${socketFolder}, which cannot be written: ${reasonOf(error)}. ${socketFolderRemedy}`,
      );
    }
  }

  /** Rejects with a Failure if wireguard-go does not answer. */
  read(): Promise<DeviceState> {
    return new Promise((resolve, reject) => {
      let answer = "";
      const socket = connect(pathOf(this.name)).setEncoding("latin1");
      // After a stall of the daemon, the timer runs before the answer is read.
      socket.setTimeout(answerMs, () => setImmediate(() => socket.destroy()));
      socket.on("error", (error) => {
        if (isDescriptorShortage(error)) reject(new RequestNotMade(`wireguard-go cannot be asked: ${reasonOf(error)}`));
      });
      socket.on("close", () => reject(new Failure("wireguard-go does not answer")));
      socket.on("data", (text: string) => {
        answer += text;
        if (!answer.endsWith("\n\n")) return;
        resolve(parseState(answer));
        socket.destroy();
      });
      socket.write("get=1\n\n");
    });
  }

  remove(): void {
    ignoringErrno(() => rmSync(pathOf(this.name), { force: true }));
  }
}
