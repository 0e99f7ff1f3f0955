import type { SocketFile } from "../control/socket-file.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import type { HistoryQuery } from "../history/report.ts";
import type { EventLog } from "../status/events.ts";
import { lineStatuses } from "../status/lines.ts";
import { serviceStatuses } from "../status/services.ts";
import type { Explanation, FlowReport, History, PlanReport, ServiceStatus, Status } from "../status/types.ts";
import { reportPlan, reportUci } from "./dry-run.ts";
import { explain } from "./explain/explain.ts";
import type { Question } from "./explain/trace.ts";
import type { FlowSampler } from "./flows/sampler.ts";
import type { Ha } from "./ha/ha.ts";
import type { SiteKernel } from "./kernel.ts";
import type { Lines } from "./lines.ts";
import type { Readiness } from "./readiness.ts";
import type { Sampler } from "./sampler.ts";
import type { Directory } from "./services/directory.ts";
import type { SiteState } from "./site-state.ts";
import type { StatusReader } from "./status-reader.ts";
import type { Steerer } from "./steerer.ts";

export interface ReporterParts {
  state: SiteState;
  kernel: SiteKernel;
  steerer: Steerer;
  readiness: Readiness;
  tunnels: Tunnels;
  lines: Lines;
  ha: Ha;
  directory: Directory;
  sampler: Sampler;
  flowSampler: FlowSampler;
  statusReader: StatusReader;
  controlSocket: SocketFile;
}

/** Answers the REST API's questions. It changes nothing. */
export class DaemonReporter {
  constructor(
    readonly events: EventLog,
    private readonly parts: ReporterParts,
  ) {}

  get isReady(): boolean {
    return this.parts.readiness.isReady && this.parts.ha.isReady;
  }

  status(): Status {
    return { ...this.parts.statusReader.full(), controlSocket: this.parts.controlSocket.path };
  }

  services(): ServiceStatus[] {
    const { directory } = this.parts;
    return serviceStatuses(directory.catalog.services.values(), (key) => directory.clusterIp(key));
  }

  flows(): Promise<FlowReport> {
    return this.parts.flowSampler.read();
  }

  history(query: HistoryQuery): Promise<History> {
    return this.parts.sampler.history(query);
  }

  plan(): PlanReport {
    const { kernel, state, steerer } = this.parts;
    return reportPlan(kernel, state.resolved, steerer);
  }

  uci(): string {
    return reportUci(this.parts.state.resolved);
  }

  explain(question: Question): Promise<Explanation> {
    const { state, kernel, steerer, tunnels, lines, ha, directory } = this.parts;
    const site = state.applied ?? state.resolved;
    return explain(
      {
        site,
        network: state.network,
        health: steerer.health(state.network),
        socket: kernel.socket,
        services: directory,
        lines: lineStatuses(site.multiWan.wans, (device, direction) => lines.observe(device, direction)),
        isStandby: ha.status?.role === "standby",
        tunnels,
        gatewayState: (key) => steerer.paths.gatewayState(key),
      },
      question,
    );
  }
}
