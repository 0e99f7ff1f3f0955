import { readFileSync } from "node:fs";
import type { Logger } from "pino";
import type { Address } from "../../../native/values/address.ts";
import { BackOff } from "../back-off.ts";
import type { Engine, Tunnel, TunnelReport, TunnelSpec } from "../engine.ts";
import { clientDirectives, renderConfiguration } from "./configuration.ts";
import { parseLogLine, parseManagementLine, type Notice } from "./notices.ts";
import { OpenVpnProcess } from "./process.ts";

const byteCountSeconds = 2;

/** Supervises one openvpn process and follows its state. */
class OpenVpnTunnel implements Tunnel {
  private process: OpenVpnProcess | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly backOff = new BackOff();
  private stopped = false;
  private connected = false;
  /** A client that reconnects gets a new id, and its old session may be reported gone after that. */
  private clientId: number | undefined;
  private trouble: string | undefined;
  private session: { cipher?: string; localAddress?: Address; receivedBytes: number; sentBytes: number } = {
    receivedBytes: 0,
    sentBytes: 0,
  };

  constructor(
    private readonly spec: TunnelSpec,
    private readonly group: string,
    private readonly log: Logger,
    private readonly onChange: () => void,
  ) {
    void this.launch();
  }

  get report(): TunnelReport {
    if (this.connected) return { state: "connected", ...this.session };
    const { role, port, protocol, addresses } = this.spec;
    const doing = role === "Server" ? "waiting for the client on" : `dialling ${addresses.join(", ")} on`;
    return {
      state: "connecting",
      reason: `${doing} ${protocol} port ${port}${this.trouble ? `; last error: ${this.trouble}` : ""}`,
    };
  }

  reconnect(): void {
    this.process?.command("signal SIGUSR1");
  }

  async stop(): Promise<void> {
    this.stopped = true;
    clearTimeout(this.timer);
    await this.process?.stop();
  }

  private async launch(): Promise<void> {
    const startMs = performance.now();
    let lastLine = "";
    this.process = new OpenVpnProcess(
      (managementSocket) => renderConfiguration(this.spec, { managementSocket, group: this.group }),
      {
        onManagementLine: (line) => this.hear(parseManagementLine(line)),
        onLogLine: (line) => {
          lastLine = line;
          this.log.debug(line);
          this.hear(parseLogLine(line));
        },
      },
    );
    const ending = await this.process.ended;
    clearTimeout(this.timer);
    if (this.stopped) return;
    const delayMs = this.backOff.next(performance.now() - startMs);
    this.log.warn({ delayMs, lastError: this.trouble ?? lastLine }, `${ending}; starting it again`);
    this.trouble ??= ending;
    this.setConnected(false);
    this.timer = setTimeout(() => void this.launch(), delayMs);
  }

  private hear(notice: Notice | undefined): void {
    switch (notice?.type) {
      case "hold":
        // The hold is only there so that no change of state is missed. Once off, OpenVPN paces its own retries.
        return this.process?.command("state on", `bytecount ${byteCountSeconds}`, "hold off", "hold release");
      case "state":
        if (this.spec.role === "Client") this.setConnected(notice.state === "CONNECTED");
        return;
      case "client-asks": {
        // TLS has already checked the client's certificate and name.
        const ids = `${notice.clientId} ${notice.keyId}`;
        const answer = notice.isNew
          ? [`client-auth ${ids}`, ...clientDirectives(this.spec), "END"]
          : [`client-auth-nt ${ids}`];
        return this.process?.command(...answer);
      }
      case "client-established":
        this.clientId = notice.clientId;
        return this.setConnected(true);
      case "client-gone":
        if (notice.clientId === this.clientId) this.setConnected(false);
        return;
      case "bytes":
        this.session = { ...this.session, receivedBytes: notice.received, sentBytes: notice.sent };
        return;
      case "cipher":
        this.session.cipher = notice.cipher;
        return;
      case "reached-at":
        this.session.localAddress = notice.address;
        return;
      case "trouble":
        this.trouble = notice.text;
        return;
      case undefined:
    }
  }

  private setConnected(connected: boolean): void {
    if (connected) this.trouble = undefined;
    if (connected === this.connected) return;
    this.connected = connected;
    this.onChange();
  }
}

export function openVpnEngine(log: Logger): Engine {
  const group = /^nogroup:/m.test(readFileSync("/etc/group", "utf8")) ? "nogroup" : "nobody";
  return {
    name: "openvpn",
    start: (spec, onChange) => new OpenVpnTunnel(spec, group, log.child({ device: spec.device }), onChange),
  };
}
