import { accessSync, constants, readFileSync, statfsSync, statSync } from "node:fs";
import type { Logger } from "pino";
import { addon } from "../../../native/addon/load.ts";
import { reasonOf } from "../../../native/errors/failure.ts";
import { contains, type Address, type Prefix } from "../../../native/net/address.ts";
import { ignoringErrno } from "../../../native/sockets/binding.ts";
import { RestartDelays } from "../../../native/timers/back-off.ts";
import type { Engine, Tunnel, TunnelReport, OpenVpnSpec } from "../engine.ts";
import { tcpAddressFor, udpAddressFor } from "../local-address.ts";
import { clientName, dialling, keepaliveSeconds } from "../protocol.ts";
import { clientFileLines, renderConfiguration, type Host, type Launch } from "./configuration.ts";
import { logLineIn, parseLogLine, parseManagementLine, type Notice } from "./notices.ts";
import { OpenVpnProcess } from "./process.ts";

const byteCountSeconds = 2;
/** A client's float is logged only from `verb 4`. So is each packet with a wrong source, which `mute` limits. */
const floatLogging = ["verb 4", "mute 100"];
const handshakeStates = ["AUTH", "AUTH_PENDING", "GET_CONFIG", "ASSIGN_IP"];

/** Supervises one openvpn process and follows its state. */
class OpenVpnTunnel implements Tunnel {
  readonly engineStatus = { engine: "openvpn" };
  private process: OpenVpnProcess | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly delays = new RestartDelays();
  /** What the running process was started with. */
  private launched: Launch;
  private needsRestart = false;
  private idleReports = 0;
  private stopped = false;
  private connected = false;
  /** A client that reconnects gets a new id, and its old session may be reported gone after that. */
  private clientId: number | undefined;
  /** The client between its `>CLIENT:ESTABLISHED` and the end of its `>CLIENT:ENV` lines. */
  private newClient: { clientId: number; isStock: boolean } | undefined;
  /** The kind of client that a confined server's file is written for. */
  private expectsStock = false;
  /** Whether the `status` output that is being read has listed `clientId`. */
  private isListed = false;
  private address: Address | undefined;
  /** A client's progress. Before each attempt, OpenVPN waits in its management hold until we release it. */
  private phase: "starting" | "held" | "dialling" | "answered" | "redialling" = "starting";
  /** The last process ended before it connected to the management socket, so the next logs to its output to show why. */
  private endedSilently = false;
  private lastError: string | undefined;
  private session: { cipher?: string; localAddress?: Address; receivedBytes: number; sentBytes: number } = {
    receivedBytes: 0,
    sentBytes: 0,
  };

  constructor(
    private readonly spec: OpenVpnSpec,
    private sources: readonly Prefix[],
    private readonly host: Pick<Host, "group" | "temporaryFolder">,
    private readonly log: Logger,
    private readonly onChange: () => void,
  ) {
    this.launched = { ...spec, sources };
    // The built-in engine may have left offloads on, and OpenVPN cannot read the large packets that they produce.
    ignoringErrno(() => addon().disableOffloads(spec.device));
    if (spec.role === "Server") void this.launch();
  }

  get report(): TunnelReport {
    if (this.connected) return { state: "connected", needsRestart: this.needsRestart, ...this.session };
    const { phase, lastError } = this;
    return {
      state: "connecting",
      isStarting: phase === "starting",
      isAnswered: phase === "answered",
      lastError,
    };
  }

  /**
   * Only a server checks sources, and it cannot change its iroutes while it runs. It needs a restart for new ones, and
   * none to lose some, as the filter refuses those.
   */
  allowSources(sources: readonly Prefix[]): void {
    this.sources = sources;
    const isKnown = (source: Prefix): boolean => this.launched.sources.some((known) => contains(known, source));
    this.needsRestart = this.spec.role === "Server" && !sources.every(isKnown);
    if (this.needsRestart && !this.connected && this.process) this.relaunch();
  }

  dial(address: Address): void {
    const isNewAddress = address !== this.address;
    this.address = address;
    if (isNewAddress) return this.relaunch();
    if (this.phase === "held") return this.release();
    if (this.phase === "starting") return;
    this.phase = "redialling";
    this.process?.command("signal SIGUSR1");
    this.setConnected(false);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    clearTimeout(this.timer);
    // `client-kill` tells the client to reconnect at once, so that it does not wait for its timeout.
    const hasClient = this.connected && this.clientId !== undefined;
    await this.process?.stop(hasClient ? `client-kill ${this.clientId ?? 0}` : undefined);
  }

  /** Restarts the process to dial a new address. `management-query-remote` could do that too, but costs a second. */
  private relaunch(): void {
    clearTimeout(this.timer);
    this.phase = "starting";
    this.setConnected(false);
    if (this.process) void this.process.stop();
    else void this.launch();
  }

  private async launch(): Promise<void> {
    const startMs = performance.now();
    const { address } = this;
    this.launched = { ...this.spec, sources: this.sources };
    this.needsRestart = false;
    const usesOutput = this.endedSilently;
    let lastLine = "";
    const onLogLine = (line: string): void => {
      lastLine = line;
      this.log.debug(line);
      this.handleNotice(parseLogLine(line));
    };
    const process: OpenVpnProcess = new OpenVpnProcess(
      this.spec.device,
      (managementSocket, confined) => {
        if (this.spec.role === "Server") confined?.setClientLines(clientFileLines(this.launched, this.expectsStock));
        const host = { ...this.host, managementSocket, usesOutput, clientFolder: confined?.clientFolder };
        return renderConfiguration(this.launched, host, address);
      },
      {
        onManagementLine: (line) => {
          // This process started well, so restart it without its output. A full pipe would block it.
          if (usesOutput && !process.isStopping) void process.stop();
          const logLine = logLineIn(line);
          if (logLine !== undefined) onLogLine(logLine);
          else if (!process.isStopping) this.handleNotice(parseManagementLine(line));
        },
        onLogLine,
      },
    );
    this.process = process;
    const ending = await process.ended;
    clearTimeout(this.timer);
    this.process = undefined;
    this.phase = "starting";
    this.endedSilently = !process.hasManagement && !process.isStopping && !process.wasKilled;
    if (this.stopped) return;
    if (process.isStopping) return void this.launch();
    const delayMs = this.delays.next(process, performance.now() - startMs);
    this.log.warn({ delayMs, lastError: this.lastError ?? lastLine }, `${ending}; starting it again`);
    this.lastError ??= ending;
    this.setConnected(false);
    this.timer = setTimeout(() => void this.launch(), delayMs);
  }

  private handleNotice(notice: Notice | undefined): void {
    switch (notice?.type) {
      case "hold":
        return this.onHold();
      case "state":
        if (this.spec.role === "Client") this.onClientState(notice.state);
        return;
      case "client-established":
        this.newClient = { clientId: notice.clientId, isStock: true };
        return;
      case "client-program":
        if (this.newClient) this.newClient.isStock = notice.name !== clientName;
        return;
      case "client-described":
        return this.onNewClient();
      // The log does not say which session has ended, and it may be someone else's failed attempt. Ask for the list.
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
        return this.handleNotice(address && { type: "reached-at", address });
      }
      case "floated": {
        const address = udpAddressFor(this.spec.port, notice);
        return this.handleNotice(address && { type: "reached-at", address });
      }
      case "error":
        this.lastError = notice.text;
        return;
      case undefined:
    }
  }

  private onNewClient(): void {
    const { newClient } = this;
    if (!newClient) return;
    this.newClient = undefined;
    this.clientId = newClient.clientId;
    const mustRedial = this.expectClient(newClient.isStock);
    if (mustRedial) this.process?.command(`client-kill ${newClient.clientId}`);
    this.setConnected(!mustRedial);
  }

  /** Rewrites a confined server's client file if it was for the other kind of client. Returns whether it did. */
  private expectClient(isStock: boolean): boolean {
    const confined = this.process?.confined;
    if (!confined || isStock === this.expectsStock) return false;
    try {
      confined.setClientLines(clientFileLines(this.launched, isStock));
    } catch (error) {
      this.log.warn(`the client keeps another kind's keepalive, as its file cannot be written: ${reasonOf(error)}`);
      return false;
    }
    this.expectsStock = isStock;
    return true;
  }

  /** Records the byte counts, and drops a client that has gone silent. It counts reports, as a clock step can delay them. */
  private onBytes(receivedBytes: number, sentBytes: number): void {
    this.idleReports = receivedBytes === this.session.receivedBytes ? this.idleReports + 1 : 0;
    this.session = { ...this.session, receivedBytes, sentBytes };
    if (this.clientId !== undefined && this.idleReports * byteCountSeconds >= keepaliveSeconds.restart)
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
    // Until the next hold is released, state changes belong to the attempt that we ended.
    if (this.phase === "redialling" || this.phase === "held") return;
    this.phase = handshakeStates.includes(state) ? "answered" : "dialling";
    this.setConnected(state === "CONNECTED");
  }

  private setConnected(connected: boolean): void {
    if (connected) this.lastError = undefined;
    if (connected === this.connected) return;
    this.connected = connected;
    this.onChange();
  }
}

/** Returns OpenVPN's `tmp-dir`. It prefers /dev/shm, so that clients can connect when the disk is full. */
function temporaryFolder(): string {
  const folder = "/dev/shm";
  const isUsable = ignoringErrno(() => {
    accessSync(folder, constants.W_OK);
    return (statSync(folder).mode & constants.S_IWOTH) !== 0 && statfsSync(folder).bavail > 0;
  });
  return isUsable ? folder : "/tmp";
}

/** Returns the engine that runs one stock openvpn process for each tunnel. */
export function openVpnEngine(log: Logger): Engine<OpenVpnSpec> {
  const group = /^nogroup:/m.test(readFileSync("/etc/group", "utf8")) ? "nogroup" : "nobody";
  const host = { group, temporaryFolder: temporaryFolder() };
  return {
    name: "openvpn",
    start: (spec, sources, onChange) =>
      new OpenVpnTunnel(spec, sources, host, log.child({ device: spec.device }), onChange),
  };
}
