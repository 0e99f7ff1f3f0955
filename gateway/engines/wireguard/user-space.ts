// wireguard-go, with one process for each TUN device.
import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { closeSync, constants, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { addon } from "../../../native/addon/load.ts";
import { Failure, reasonOf } from "../../../native/errors/failure.ts";
import { bringUp, deviceMtu } from "../../../native/netlink/devices.ts";
import { NetlinkSocket, protocols } from "../../../native/netlink/socket.ts";
import type { WireGuardPeer } from "../../../native/netlink/wireguard.ts";
import { hasCapability } from "../../../native/process/capabilities.ts";
import { programEnvironment } from "../../../native/process/environment.ts";
import { ignoringErrno } from "../../../native/sockets/binding.ts";
import type { WireGuardSpec } from "../engine.ts";
import { ControlSocket, socketFolder } from "./control-socket.ts";
import type { Implementation } from "./implementation.ts";

const nobody = 65_534;
const firstUserPort = 1024;
const startTries = { count: 1000, apartMs: 5 } as const;
/** Of setpriv, for a program that it cannot find. */
const notFoundStatus = 127;

function isOpenToAll(path: string, bits: number): boolean {
  return ((ignoringErrno(() => statSync(path).mode) ?? 0) & bits) === bits;
}

/** Whether `nobody` can open what wireguard-go needs, and we could still end that user's process. */
function mayLeaveRoot(): boolean {
  const { S_IROTH, S_IWOTH, S_IXOTH } = constants;
  return isOpenToAll("/dev/net/tun", S_IROTH | S_IWOTH) && isOpenToAll(socketFolder, S_IXOTH) && hasCapability("KILL");
}

/** setpriv's options. The process keeps CAP_NET_ADMIN for its device and its socket's mark, and dies with the daemon. */
function confinement({ role, port }: WireGuardSpec): string[] {
  const kept = `-all,+net_admin${role === "Server" && port < firstUserPort ? ",+net_bind_service" : ""}`;
  return [
    ...(mayLeaveRoot() ? [`--reuid=${nobody}`, `--regid=${nobody}`, "--clear-groups", `--ambient-caps=${kept}`] : []),
    ...(hasCapability("SETPCAP") ? [`--bounding-set=${kept}`] : []),
    `--inh-caps=${kept}`,
    "--no-new-privs",
    "--pdeathsig=KILL",
  ];
}

function withRouteSocket<Value>(action: (socket: NetlinkSocket) => Value): Value {
  const socket = new NetlinkSocket(protocols.route);
  try {
    return action(socket);
  } finally {
    socket.close();
  }
}

/** Resolves to why the process has ended. Never rejects. */
async function endOf(child: ChildProcess): Promise<string> {
  let output = "";
  for (const stream of [child.stdout, child.stderr])
    stream
      ?.on("error", () => undefined)
      .on("data", (bytes: Buffer) => (output = (output + bytes.toString()).slice(-300)));
  try {
    await once(child, "close");
  } catch (error) {
    return `setpriv cannot be run: ${reasonOf(error)}. It is in the package util-linux`;
  }
  if (child.exitCode === notFoundStatus)
    return "this kernel has no WireGuard, and wireguard-go is not on PATH. Install the package wireguard-go";
  const lastLine = output
    .trim()
    .split("\n")
    .at(-1)
    ?.replace(/^ERROR: \S+ \S+ \S+ /, "");
  if (lastLine?.includes("uapi socket: too many open files"))
    return "wireguard-go needs an inotify instance for each path, and its user has none left. Raise the sysctl fs.inotify.max_user_instances";
  return `wireguard-go ended with ${child.signalCode ?? `status ${child.exitCode ?? 0}`}${lastLine ? `: ${lastLine}` : ""}`;
}

export class UserSpaceWireGuard implements Implementation {
  private readonly control: ControlSocket;
  private running: { child: ChildProcess; ended: Promise<string> } | undefined;
  /**
   * The last start failed, so the next one logs why. Otherwise it is silent: it logs each packet that it cannot send, and
   * would block on that while the daemon stalls.
   */
  private logsErrors = false;

  /** `onEnded` is called when the process has ended, for whatever reason. */
  constructor(
    private readonly spec: WireGuardSpec,
    private readonly onEnded: () => void,
  ) {
    this.control = new ControlSocket(spec.device);
  }

  async open(): Promise<string> {
    if (this.running) return this.control.name;
    const { device, profile } = this.spec;
    // wireguard-go sets an MTU of its own, which a start that failed may have left.
    const mtu = Math.min(profile.mtu, withRouteSocket((socket) => deviceMtu(socket, device)) ?? Infinity);
    ignoringErrno(() => addon().disableOffloads(device));
    this.launch();
    try {
      await this.untilListening();
    } finally {
      withRouteSocket((socket) => bringUp(socket, device, mtu));
    }
    return this.control.name;
  }

  async readPeer(): Promise<WireGuardPeer | undefined> {
    return (await this.unlessEnded(this.control.read())).peer;
  }

  async close(): Promise<void> {
    // It has nothing to tell the peer or to save, and one that hangs would ignore any other signal.
    this.running?.child.kill("SIGKILL");
    await this.running?.ended;
    this.running = undefined;
    this.control.remove();
  }

  private launch(): void {
    const listener = this.control.listen();
    try {
      const child = spawn("setpriv", [...confinement(this.spec), "wireguard-go", this.spec.device], {
        stdio: ["ignore", "pipe", "pipe", listener],
        env: {
          ...programEnvironment(),
          WG_PROCESS_FOREGROUND: "1",
          WG_UAPI_FD: "3",
          LOG_LEVEL: this.logsErrors ? "error" : "silent",
        },
      });
      this.running = { child, ended: endOf(child) };
      void this.running.ended.then(this.onEnded);
    } catch (error) {
      throw new Failure(`wireguard-go did not start: ${reasonOf(error)}`);
    } finally {
      closeSync(listener);
    }
  }

  /** A port that is set before this is opened only later, and wg would not be told if that fails. */
  private async untilListening(): Promise<void> {
    this.logsErrors = true;
    for (let tries = 1; !(await this.unlessEnded(this.control.read())).isListening; tries++) {
      if (tries === startTries.count) throw new Failure("wireguard-go has not opened its UDP socket");
      await sleep(startTries.apartMs);
    }
    this.logsErrors = false;
  }

  /** If the process has ended, that says more than the request's own failure. */
  private async unlessEnded<Value>(request: Promise<Value>): Promise<Value> {
    try {
      return await request;
    } catch (error) {
      const ending = await Promise.race([this.running?.ended, sleep(200)]);
      throw ending ? new Failure(ending) : error;
    }
  }
}
