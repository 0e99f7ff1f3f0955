import { accessSync, constants, readFileSync, statfsSync, statSync } from "node:fs";
import type { Logger } from "pino";
import { addon } from "../../../native/addon/load.ts";
import { reasonOf } from "../../../native/errors/failure.ts";
import type { Address } from "../../../native/net/address.ts";
import { ignoringErrno } from "../../../native/sockets/binding.ts";
import { RestartDelays } from "../../../native/timers/back-off.ts";
import type { Engine, Tunnel, TunnelReport, TunnelSpec } from "../engine.ts";
import { clientName, dialling, keepaliveSeconds } from "../protocol.ts";
import { clientFileLines, renderConfiguration, type Host } from "./configuration.ts";
import { tcpAddressFor, udpAddressFor } from "./local-address.ts";
import { logLineIn, parseLogLine, parseManagementLine, type Notice } from "./notices.ts";
import { OpenVpnProcess } from "./process.ts";

const byteCountSeconds = 2;
/** A client's float is logged from level 4. So is each packet from a wrong source, hence the limit on repeats. */
const floatLogging = ["verb 4", "mute 100"];
const handshakeStates = ["AUTH", "AUTH_PENDING", "GET_CONFIG", "ASSIGN_IP"];

/** Supervises one openvpn process and follows its state. */
class OpenVpnTunnel implements Tunnel {
  readonly carrier = { engine: "openvpn" };
  private process: OpenVpnProcess | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly delays = new RestartDelays();
  private quietReports = 0;
  private stopped = false;
  private connected = false;
  /** A client that reconnects gets a new id, and its old session may be reported gone after that. */
  private clientId: number | undefined;
  /** The client that OpenVPN has admitted and is describing. */
  private newcomer: { clientId: number; isStock: boolean } | undefined;
  /** The kind of client that a confined server's file is written for. */
  private expectsStock = false;
  /** Whether the list of clients that is being read has had that id. */
  private isListed = false;
  private address: Address | undefined;
  /** A client waits in a hold before each attempt. */
  private phase: "starting" | "held" | "dialling" | "answered" | "redialling" = "starting";
  /** The last process ended before it had a management socket to give its reason on. The next may use its output. */
  private endedSilently = false;
  private trouble: string | undefined;
  private session: { cipher?: string; localAddress?: Address; receivedBytes: number; sentBytes: number } = {
    receivedBytes: 0,
    sentBytes: 0,
  };

  constructor(
    private readonly spec: TunnelSpec,
    private readonly host: Pick<Host, "group" | "temporaryFolder">,
    private readonly log: Logger,
    private readonly onChange: () => void,
  ) {
    // The built-in engine may have had the device, and OpenVPN would take its large packets for garbage.
    ignoringErrno(() => addon().endOffloads(spec.device));
    if (spec.role === "Server") void this.launch();
  }

  get report(): TunnelReport {
    if (this.connected) return { state: "connected", ...this.session };
    const { phase, trouble } = this;
    return {
      state: "connecting",
      isStarting: phase === "starting",
      isAnswered: phase === "answered",
      lastError: trouble,
    };
  }

  dial(address: Address): void {
    const isElsewhere = address !== this.address;
    this.address = address;
    if (isElsewhere) return this.relaunch();
    if (this.phase === "held") return this.release();
    if (this.phase === "starting") return;
    this.phase = "redialling";
    this.process?.command("signal SIGUSR1");
    this.setConnected(false);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    clearTimeout(this.timer);
    // The client is told to dial again, and need not wait out its timers.
    const hasClient = this.connected && this.clientId !== undefined;
    await this.process?.stop(hasClient ? `client-kill ${this.clientId ?? 0}` : undefined);
  }

  /** OpenVPN can ask for each attempt's address, but then waits a second for the answer. A new process is quicker. */
  private relaunch(): void {
    clearTimeout(this.timer);
    this.phase = "starting";
    this.setConnected(false);
    if (this.process) void this.process.stop();
    else void this.launch();
  }

  private async launch(): Promise<void> {
    const [startMs, { address }] = [performance.now(), this];
    const usesOutput = this.endedSilently;
    let [lastLine, isManaged] = ["", false];
    const onLogLine = (line: string): void => {
      lastLine = line;
      this.log.debug(line);
      this.hear(parseLogLine(line));
    };
    const process: OpenVpnProcess = new OpenVpnProcess(
      this.spec.device,
      (managementSocket, confined) => {
        if (this.spec.role === "Server") confined?.setClientLines(clientFileLines(this.spec, this.expectsStock));
        const host = { ...this.host, managementSocket, usesOutput, clientFolder: confined?.clientFolder };
        return renderConfiguration(this.spec, host, address);
      },
      {
        onManagementLine: (line) => {
          isManaged = true;
          // It can start again, but must not run with an output that could block it.
          if (usesOutput && !process.isStopping) void process.stop();
          const logLine = logLineIn(line);
          if (logLine !== undefined) onLogLine(logLine);
          else if (!process.isStopping) this.hear(parseManagementLine(line));
        },
        onLogLine,
      },
    );
    this.process = process;
    const ending = await process.ended;
    clearTimeout(this.timer);
    [this.process, this.phase] = [undefined, "starting"];
    this.endedSilently = !isManaged && !process.isStopping && !process.wasKilled;
    if (this.stopped) return;
    if (process.isStopping) return void this.launch();
    const delayMs = this.delays.next(process, performance.now() - startMs);
    this.log.warn({ delayMs, lastError: this.trouble ?? lastLine }, `${ending}; starting it again`);
    this.trouble ??= ending;
    this.setConnected(false);
    this.timer = setTimeout(() => void this.launch(), delayMs);
  }

  private hear(notice: Notice | undefined): void {
    switch (notice?.type) {
      case "hold":
        return this.onHold();
      case "state":
        if (this.spec.role === "Client") this.onClientState(notice.state);
        return;
      case "client-established":
        this.newcomer = { clientId: notice.clientId, isStock: true };
        return;
      case "client-program":
        if (this.newcomer) this.newcomer.isStock = notice.name !== clientName;
        return;
      case "client-described":
        return this.onNewClient();
      // The log does not say which session has ended, and it may be a stranger's attempt.
      case "client-may-be-gone":
        if (this.connected) this.process?.command("status 2");
        return;
      case "list-start":
        this.isListed = false;
        return;
      case "client-listed":
        this.isListed ||= notice.clientId === this.clientId;
        return;
      case "list-end":
        if (!this.isListed) this.setConnected(false);
        return;
      case "bytes":
        return this.onBytes(notice.received, notice.sent);
      case "cipher":
        this.session.cipher = notice.cipher;
        return;
      case "reached-at":
        if (notice.address === this.session.localAddress) return;
        this.session.localAddress = notice.address;
        return this.onChange();
      case "reached-from": {
        const address = this.spec.role === "Server" ? tcpAddressFor(this.spec.port, notice.port) : undefined;
        return this.hear(address && { type: "reached-at", address });
      }
      case "floated": {
        const address = udpAddressFor(this.spec.port, notice);
        return this.hear(address && { type: "reached-at", address });
      }
      case "trouble":
        this.trouble = notice.text;
        return;
      case undefined:
    }
  }

  private onNewClient(): void {
    const { newcomer } = this;
    if (!newcomer) return;
    [this.newcomer, this.clientId] = [undefined, newcomer.clientId];
    const mustRedial = this.expectClient(newcomer.isStock);
    if (mustRedial) this.process?.command(`client-kill ${newcomer.clientId}`);
    this.setConnected(!mustRedial);
  }

  /** Returns whether a confined server's file was for the other kind of client, and has been changed. */
  private expectClient(isStock: boolean): boolean {
    const confined = this.process?.confined;
    if (!confined || isStock === this.expectsStock) return false;
    try {
      confined.setClientLines(clientFileLines(this.spec, isStock));
    } catch (error) {
      this.log.warn(`the client keeps another kind's keepalive, as its file cannot be written: ${reasonOf(error)}`);
      return false;
    }
    this.expectsStock = isStock;
    return true;
  }

  /** A server gives up a client that has gone. Reports are counted and not time, as a step of the clock holds them up. */
  private onBytes(receivedBytes: number, sentBytes: number): void {
    this.quietReports = receivedBytes === this.session.receivedBytes ? this.quietReports + 1 : 0;
    this.session = { ...this.session, receivedBytes, sentBytes };
    if (this.clientId !== undefined && this.quietReports * byteCountSeconds >= keepaliveSeconds.restart)
      this.process?.command(`client-kill ${this.clientId}`);
  }

  private onHold(): void {
    const { phase } = this;
    if (phase === "starting") this.process?.command("log on", "state on", `bytecount ${byteCountSeconds}`);
    // For a server, the hold is only there so that no change of state is missed.
    if (this.spec.role === "Server")
      return this.process?.command(...(this.spec.protocol === "udp" ? floatLogging : []), "hold off", "hold release");
    this.phase = "held";
    this.setConnected(false);
    if (phase === "starting" || phase === "redialling") this.release();
    else this.timer = setTimeout(() => this.release(), dialling.pauseMs);
  }

  private release(): void {
    clearTimeout(this.timer);
    this.phase = "dialling";
    this.process?.command("hold release");
  }

  private onClientState(state: string): void {
    // Until the next hold, these are still of the attempt that was told to end.
    if (this.phase === "redialling" || this.phase === "held") return;
    this.phase = handshakeStates.includes(state) ? "answered" : "dialling";
    this.setConnected(state === "CONNECTED");
  }

  private setConnected(connected: boolean): void {
    if (connected) this.trouble = undefined;
    if (connected === this.connected) return;
    this.connected = connected;
    this.onChange();
  }
}

/** In memory if it can be, so that a full disk keeps no client out. */
function temporaryFolder(): string {
  const folder = "/dev/shm";
  const isUsable = ignoringErrno(() => {
    accessSync(folder, constants.W_OK);
    return (statSync(folder).mode & constants.S_IWOTH) !== 0 && statfsSync(folder).bavail > 0;
  });
  return isUsable ? folder : "/tmp";
}

export function openVpnEngine(log: Logger): Engine {
  const group = /^nogroup:/m.test(readFileSync("/etc/group", "utf8")) ? "nogroup" : "nobody";
  const host = { group, temporaryFolder: temporaryFolder() };
  return {
    name: "openvpn",
    start: (spec, onChange) => new OpenVpnTunnel(spec, host, log.child({ device: spec.device }), onChange),
  };
}
