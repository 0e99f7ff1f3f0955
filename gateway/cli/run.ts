import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { Failure } from "../../native/errors/failure.ts";
import { lockNamespace } from "../../native/sockets/lock.ts";
import { isLoopback } from "../api/listen-address.ts";
import { healthServer, listen, restServer } from "../api/server.ts";
import { readToken } from "../api/token.ts";
import type { ApiFlags, ApiClients } from "../daemon/api-clients.ts";
import { Daemon } from "../daemon/daemon.ts";
import { requireAllToRun } from "../daemon/prerequisites.ts";
import type { Engines } from "../engines/engine.ts";
import { openVpnEngine } from "../engines/openvpn/engine.ts";
import { wireGuardEngine } from "../engines/wireguard/engine.ts";
import { findServiceAccount } from "../kube/service-account.ts";
import { InputFiles } from "../sources/inputs.ts";
import { InputWatch } from "../sources/watch.ts";
import { readCopy } from "../store/copy.ts";
import { stateSaved } from "../store/disk.ts";
import { Store } from "../store/store.ts";
import { siteOptions, type InputFlags } from "./flags.ts";
import { fitHeapTo } from "./heap.ts";
import { openLog } from "./log.ts";
import { UsageError } from "./usage-error.ts";

export interface RunFlags extends InputFlags, ApiFlags {
  engine: "openvpn" | "builtin";
  stateDir: string;
  historyDir?: string;
  stateSeed?: string;
  tokenFile?: string;
  logLevel: string;
}

/** The Kubernetes clients, or undefined for a gateway that reads only files, which then never loads their code. */
async function connect(flags: RunFlags, store: Store): Promise<ApiClients | undefined> {
  const serviceAccount = findServiceAccount();
  if (flags.stateSecret !== undefined && (flags.kubeconfig ?? serviceAccount) === undefined)
    throw new UsageError("--state-secret needs this cluster's API. Give the pod a service account, or --kubeconfig.");
  if ((flags.hubKubeconfig ?? flags.hubCredentials ?? flags.kubeconfig ?? serviceAccount) === undefined)
    return undefined;
  const { ApiClients } = await import("../daemon/api-clients.ts");
  return new ApiClients({ ...flags, serviceAccount }, store);
}

async function chooseEngines({ engine }: RunFlags, log: Logger): Promise<Engines> {
  const stock = openVpnEngine(log);
  return {
    OpenVPN: engine === "openvpn" ? stock : (await import("../engines/builtin/engine.ts")).builtinEngine(stock, log),
    Wireguard: wireGuardEngine(log),
  };
}

/** Ends the process. A request to an unreachable API server would otherwise keep it alive until its deadline. */
async function exitNow(): Promise<void> {
  const isInFileCall = (): boolean => process.getActiveResourcesInfo().some((name) => name.startsWith("FSReq"));
  for (let tries = 0; tries < 20 && isInFileCall(); tries++) await sleep(50);
  // `process.exit` waits for file calls that hang on a disk or a terminal. SIGKILL does not.
  if (isInFileCall()) process.kill(process.pid, "SIGKILL");
  process.exit(0);
}

/**
 * `slicegate run`: runs the daemon and its HTTP servers until SIGTERM or SIGINT. Throws a Failure if it cannot start.
 */
export async function run(flags: RunFlags): Promise<number> {
  if (!isLoopback(flags.listen.host) && flags.tokenFile === undefined) {
    throw new UsageError("--listen is not on loopback, so others could read the diagnostics. Add --token-file FILE.");
  }
  const token = readToken(flags.tokenFile);
  await requireAllToRun();
  if (!(await lockNamespace())) throw new Failure("Another slicegate runs in this network namespace. Stop it first.");

  const signalled = Promise.race(["SIGTERM", "SIGINT"].map((signal) => once(process, signal)));
  const log = openLog(flags.logLevel);
  const seed = flags.stateSeed === undefined ? {} : readCopy(flags.stateSeed);
  if (!seed) log.warn("the copy of the state in --state-seed is damaged, and is made again from the inputs");
  const store = new Store(flags.stateDir, seed);
  const apiClients = await connect(flags, store);
  const options = { ...flags, ...siteOptions(flags), cluster: apiClients?.cluster ?? flags.cluster };
  const engines = await chooseEngines(flags, log);
  const inputWatch = new InputWatch(options, new InputFiles(options, store.sources.value, apiClients?.sources));
  const daemon = new Daemon({
    options,
    store,
    historyFolder: flags.historyDir ?? flags.stateDir,
    inputWatch,
    firstInputs: await inputWatch.open(),
    apiClients,
    engines,
    log,
    onSite: ({ paths }) => fitHeapTo(paths.length),
  });
  const rest = restServer(daemon.reporter, token);
  const health = healthServer(daemon.reporter);
  await listen(rest, flags.listen, "--listen");
  await listen(health, flags.healthListen, "--health-listen");
  daemon.start();
  log.info({ listen: flags.listen, healthListen: flags.healthListen }, "started");

  await signalled;
  log.info("stopping; routes and guards stay until the next start or slicegate cleanup");
  await Promise.all([daemon.stop(), rest.close(), health.close()]);
  await stateSaved();
  setTimeout(() => void exitNow(), 100).unref();
  return 0;
}
