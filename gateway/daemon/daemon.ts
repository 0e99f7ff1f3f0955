import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import { rankTunnelWans } from "../../cnf/routing/policy.ts";
import { presentAddressOf } from "../../cnf/routing/wans.ts";
import { isSameData } from "../../native/collections/incremental.ts";
import type { PlanEntry } from "../../native/converge/comparison.ts";
import type { Egress } from "../../native/sockets/lookup.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { Loop } from "../../native/timers/loop.ts";
import { ControlServer } from "../control/server.ts";
import { SocketFile } from "../control/socket-file.ts";
import type { Engines } from "../engines/engine.ts";
import { Tunnels } from "../engines/tunnels.ts";
import { PeerChannel } from "../peers/channel.ts";
import { healthTopic } from "../peers/health-topic.ts";
import { exportersTopic, servicesTopic } from "../peers/service-topics.ts";
import { siteTopic } from "../peers/site-topic.ts";
import { readPage } from "../sidecar/calls.ts";
import { PeerServer } from "../sidecar/server.ts";
import type { Site, SiteOptions } from "../site/site.ts";
import type { InputPaths, Inputs } from "../sources/inputs.ts";
import { Names } from "../sources/names.ts";
import type { InputWatch } from "../sources/watch.ts";
import { EventLog } from "../status/events.ts";
import { pathRoundTripMs } from "../status/gateways.ts";
import type { Store } from "../store/store.ts";
import type { ApiClients } from "./api-clients.ts";
import { DescriptorWatch } from "./descriptor-watch.ts";
import { Drains } from "./drains.ts";
import { ExposureWatch } from "./exposure-watch.ts";
import { Duty } from "./ha/duty.ts";
import { Ha } from "./ha/ha.ts";
import type { Adopted } from "./ha/replication.ts";
import { HealthTeller } from "./health-teller.ts";
import { FlowSampler } from "./flows/sampler.ts";
import { ipsecPeerNames, SiteIpsec } from "./ipsec.ts";
import { SiteKernel } from "./kernel.ts";
import { Lines } from "./lines.ts";
import { NetworkWatch } from "./network-watch.ts";
import { PassLoop, passPauseMs } from "./pass-loop.ts";
import { Readiness } from "./readiness.ts";
import { RemappedFlows } from "./remapped-flows.ts";
import { Repairs } from "./repairs.ts";
import { DaemonReporter } from "./reporter.ts";
import { Sampler } from "./sampler.ts";
import { Directory } from "./services/directory.ts";
import { SiteState } from "./site-state.ts";
import { SpeedtestResponder } from "./speedtest/responder.ts";
import { SpeedTester } from "./speedtest/tester.ts";
import { StatusReader } from "./status-reader.ts";
import { Steerer } from "./steerer.ts";

const publishPauseMsPerPath = 2;
/** When a WAN dies, all gateways move within moments. The status and the reports of the first must not delay the last. */
const publishDelayMs = { perPath: 4, most: 500 } as const;
/** Services may change many times a second, and only their problems need publishing. */
const servicesPublishMs = 500;

export interface DaemonParts {
  options: InputPaths & SiteOptions;
  store: Store;
  historyFolder: string;
  /** Already opened. `firstInputs` is what its `open` returned. */
  inputWatch: InputWatch;
  firstInputs: Inputs;
  engines: Engines;
  /** Present if there is an API server. */
  apiClients?: ApiClients;
  log: Logger;
  /** Is called for each site that has been applied. */
  onSite?(site: Site): void;
}

/** Connects the daemon's parts, and starts and stops them. */
export class Daemon {
  readonly reporter: DaemonReporter;
  private readonly events: EventLog;
  private readonly control: ControlServer;
  private readonly controlSocket: SocketFile;
  private readonly kernel: SiteKernel;
  private readonly state: SiteState;
  private readonly tunnels: Tunnels;
  private readonly steerer: Steerer;
  private readonly ha: Ha;
  private readonly ipsec: SiteIpsec;
  private readonly lines: Lines;
  private readonly flowSampler: FlowSampler;
  private readonly speedtests: SpeedtestResponder;
  private readonly networkWatch: NetworkWatch;
  private readonly passes: PassLoop;
  private readonly names: Names;
  private readonly directory: Directory;
  private readonly sampler: Sampler;
  private readonly statusReader: StatusReader;
  private readonly readiness = new Readiness();
  private readonly descriptors = new DescriptorWatch(() => this.passes.request());
  private readonly exposures = new ExposureWatch(() => this.publishing.request());
  private readonly repairs = new Repairs({
    requestPass: () => this.passes.request(),
    onRepaired: (message) => this.events.repaired(message),
    onConflictEnded: () => this.publish(),
  });
  private readonly channel = new PeerChannel({
    topics: [siteTopic, healthTopic, servicesTopic, exportersTopic],
    readPage,
    onAnnounce: () => this.steerer.paths.announce(),
    onRead: (gateway, changes) => {
      this.directory.onRead(gateway, changes);
      this.publishing.request();
    },
  });
  private readonly healthTeller = new HealthTeller(this.channel);
  private readonly peerServer = new PeerServer({
    healthOf: (path) => {
      const state = this.steerer.paths.pathState(path);
      return { up: state?.isUp ?? false, rttMs: pathRoundTripMs(state) };
    },
    readChannel: (path, request) => this.channel.answer(path, request),
    speedtest: () => this.speedtests,
  });
  /** Reads the API servers' changes into the inputs. */
  private readonly sourceReads = new Loop(async () => {
    this.accept(this.parts.inputWatch.files.refresh(this.state.inputs));
    await sleep(passPauseMs);
  });
  /**
   * Publishes the status, with a pause that grows with the site. A status covers the whole site, so at a large one,
   * building it for each path that moves would delay the other paths.
   */
  private readonly publishing = new Loop(async () => {
    this.publish();
    await sleep(publishPauseMsPerPath * this.state.resolved.paths.length);
  });

  private readonly publishingSoon = new Alarm(() => this.publishing.request());

  constructor(private readonly parts: DaemonParts) {
    const { options, store, inputWatch, firstInputs, engines, apiClients, log } = parts;
    const { repairs, readiness, channel } = this;
    const requestPass = (): void => this.passes.request();
    this.events = new EventLog(log);
    this.control = new ControlServer(log);
    this.controlSocket = new SocketFile(store.folder, (socket) => this.control.accept(socket));
    const duty = new Duty(firstInputs.settings.ha ? "standby" : "active");
    const onRepair = (entry: PlanEntry): void => {
      if (entry.kind !== "route" || !this.networkWatch.mayHaveLostRoutes()) repairs.note(entry);
    };
    this.kernel = new SiteKernel(store.host, onRepair);
    this.state = new SiteState(firstInputs, options, store, this.kernel);
    this.tunnels = new Tunnels(engines, (pathKey) => this.steerer.paths.onTunnelChange(pathKey));
    this.names = new Names(
      store.names,
      () => this.egress,
      () => this.passes.requestChange(),
    );
    const { kernel, state, tunnels } = this;
    this.lines = new Lines({
      kernel,
      monitor: () => this.steerer.monitor,
      network: () => state.network,
      isOverBudget: (wan) => this.steerer.usage.isOverBudget(wan),
      onUploadShare: () => this.steerer.onWanChange(),
    });
    this.steerer = new Steerer({
      kernel,
      tunnels,
      store,
      channel,
      isRetiring: (path) => apiClients?.isRetiring(path) ?? false,
      uploadShare: ({ device }) => this.lines.uploadShare(device),
      applied: () => state.applied && { site: state.applied, network: state.network },
      duty,
      onRepair,
      onRefused: () => repairs.report("chain"),
      onBudgetBlock: requestPass,
      onPathMoved: () => this.passes.requestChange(),
      onSteered: () => {
        repairs.conclude();
        this.directory.onSteered();
        this.ipsec.onSteered();
        const delayMs = Math.min(publishDelayMs.most, publishDelayMs.perPath * state.resolved.paths.length);
        this.publishingSoon.ringBy(performance.now() + delayMs);
        this.ha.follow();
      },
    });
    this.ipsec = new SiteIpsec({
      state,
      steerer: this.steerer,
      socket: kernel.socket,
      names: this.names,
      duty,
      log,
      onFacts: () => this.passes.requestChange(),
      onStatus: () => this.publishing.request(),
    });
    this.directory = new Directory({
      store,
      channel,
      connect: (view) => apiClients?.connectServices(view) ?? {},
      gatewayStates: () => this.steerer.paths.gatewayStates(),
      onChange: () => this.publishingSoon.ringBy(performance.now() + servicesPublishMs),
    });
    this.sampler = new Sampler({
      historyFolder: parts.historyFolder,
      state,
      steerer: this.steerer,
      tunnels,
      socket: kernel.socket,
      events: this.events,
      onProblems: () => this.publishing.request(),
    });
    const core = { state, kernel, steerer: this.steerer, repairs, readiness };
    this.networkWatch = new NetworkWatch({
      ...core,
      requestPass,
      onFailure: (failure) => this.passes.reportFailure(failure),
    });
    this.passes = new PassLoop({
      ...core,
      store,
      files: inputWatch.files,
      remappedFlows: new RemappedFlows(store.site.value.topologies),
      networkWatch: this.networkWatch,
      onApplied: (site) => this.serve(site),
      onPassed: () => {
        this.ha.follow();
        this.publish();
      },
    });
    const { descriptors, passes, steerer, peerServer, names, exposures, directory } = this;
    this.flowSampler = new FlowSampler(state);
    const speedtestParts = { state, kernel, steerer, lines: this.lines };
    this.speedtests = new SpeedtestResponder(speedtestParts);
    new SpeedTester(speedtestParts, this.speedtests).serve(this.control);
    const drains = new Drains(this.control, {
      file: store.drains,
      duty,
      state,
      steerer,
      status: () => this.reporter.status(),
    });
    this.ha = new Ha({
      ...core,
      store,
      tunnels,
      duty,
      log,
      control: this.control,
      watchPods: (onChange) => apiClients?.watchPartners(onChange),
      otherPods: () => (apiClients ? apiClients.partnerAddresses : []),
      lonePod: () => apiClients?.lonePod,
      onHearsStandby: (hearsStandby) => apiClients?.setHearsStandby(hearsStandby),
      onRole: (role) => {
        apiClients?.setRole(role);
        directory.setRole(role);
        exposures.setPaused(role === "standby");
        this.ipsec.onSteered();
      },
      onAdopted: (what) => this.onAdopted(what),
      onChange: () => this.publishing.request(),
    });
    const problemSources = [
      this.ha,
      descriptors,
      passes,
      inputWatch,
      steerer,
      repairs,
      store,
      this.controlSocket,
      drains,
      peerServer,
      channel,
      names,
      exposures,
      this.ipsec,
      this.sampler,
    ];
    this.statusReader = new StatusReader({
      lines: this.lines,
      ha: this.ha,
      ipsec: this.ipsec,
      ...core,
      tunnels,
      channel,
      passes,
      apiClients,
      directory,
      sampler: this.sampler,
      problemSources,
    });
    const { lines, ha, sampler, flowSampler, statusReader, controlSocket } = this;
    const reported = { tunnels, lines, ha, directory, sampler, flowSampler, statusReader, controlSocket };
    this.reporter = new DaemonReporter(this.events, { ...core, ...reported });
  }

  start(): void {
    const { state } = this;
    void this.controlSocket.start();
    this.flowSampler.start();
    this.networkWatch.start();
    this.ha.start();
    this.parts.apiClients?.start({
      snapshot: () => {
        if (state.finished?.site !== state.resolved) return undefined;
        const status = this.statusReader.brief();
        const gateways = this.steerer.paths.gatewayStates();
        return status && { ...state.finished, network: state.network, status, gateways };
      },
      tunnelsStarted: () => this.tunnels.started(),
      onSources: () => this.sourceReads.request(),
    });
    this.descriptors.start();
    this.sampler.start();
    this.parts.inputWatch.start((inputs, isFinal) => {
      this.passes.countFileChange(isFinal);
      // A file that is touched, and says what it said before, is the way to ask for an audit.
      if (isSameData(inputs, state.inputs)) this.passes.request();
      this.accept(inputs);
    });
    this.sourceReads.request();
    this.passes.request();
  }

  /**
   * Hands over to a standby, if there is one. Then stops all loops and tunnels, and leaves the kernel as it is: forwarding
   * goes on, and slices stay closed.
   */
  async stop(): Promise<void> {
    await this.ha.leave();
    this.controlSocket.stop();
    this.control.stop();
    this.speedtests.stop();
    await this.ha.stop();
    this.parts.inputWatch.stop();
    this.descriptors.stop();
    this.sampler.stop();
    await Promise.all([this.networkWatch.stop(), this.passes.stop(), this.sourceReads.stop()]);
    await this.flowSampler.stop();
    await this.ipsec.stop();
    this.lines.stop();
    this.names.stop();
    this.exposures.stop();
    // The Secret's last copy must have the last counts.
    this.steerer.usage.stop();
    await this.directory.stop();
    const lastReport = this.parts.apiClients?.stop();
    await this.steerer.stop();
    await this.channel.stop();
    this.publishingSoon.stop();
    await this.publishing.stop();
    this.repairs.stop();
    await Promise.all([lastReport, this.tunnels.stop(), this.peerServer.stop()]);
  }

  /**
   * The source address and resolvers for the daemon's own connections. They use the best WAN, whatever the pod's
   * default route is.
   */
  private get egress(): Egress {
    const { inputs, resolved, network } = this.state;
    const { usage } = this.steerer;
    const ranked = rankTunnelWans(resolved.multiWan, this.steerer.health(network));
    const wan = ranked.find((one) => !usage.isOverBudget(one)) ?? ranked[0];
    const localAddress = wan && presentAddressOf(wan, network);
    return { localAddress, nameservers: inputs.settings.nameservers, isOverBudget: wan && usage.isOverBudget(wan) };
  }

  private accept(inputs: Inputs): void {
    const shared = this.state.inputs.settings.ha?.addresses;
    if (!this.state.accept(this.ha.admit(inputs))) return;
    // Only an audit reads the network, which lists the shared addresses.
    if (isDeepStrictEqual(shared, this.state.inputs.settings.ha?.addresses)) this.passes.requestChange();
    else this.passes.request();
  }

  /** A standby has got something of the active gateway's state. */
  private onAdopted(what: Adopted): void {
    const { store } = this.parts;
    if (what === "numbers" || what === store.names) this.passes.requestChange();
    else if (what === "wans" || what === store.drains) this.steerer.onWanChange();
    else if (what === store.usage) this.steerer.usage.adopt();
    else if (what === store.leases || what === store.imports) this.directory.adoptStored();
  }

  /** Updates the adaptive lines, the gRPC servers, name resolution, the watch of exposed targets and the services for a site that has been applied. */
  private async serve(site: Site): Promise<void> {
    this.parts.onSite?.(site);
    this.lines.follow(site.multiWan.wans);
    await this.peerServer.serve(site.paths);
    this.parts.apiClients?.followPods(site.podSelections);
    this.names.want([...site.wantedNames, ...ipsecPeerNames(site)]);
    this.exposures.follow(site.translations, site.claim.nftTable);
    await this.directory.follow(site, this.state.network);
  }

  /** The status may have changed. Tells the event log and the API servers, and resolves silent peers' names again. */
  private publish(): void {
    const status = this.statusReader.brief();
    if (status) this.events.observe(status);
    // In a handover the paths go down on purpose.
    if (status && !this.ha.isHandingOver) this.sampler.observe(status);
    if (status) this.healthTeller.tell(status, this.state);
    const { inputs, resolved } = this.state;
    const { paths } = this.steerer;
    this.names.refreshNow(resolved.paths.flatMap((path) => (paths.isUp(path) ? [] : path.pairing.hosts)));
    this.parts.apiClients?.report(this.egress, inputs.settings.hubOverWans);
  }
}
