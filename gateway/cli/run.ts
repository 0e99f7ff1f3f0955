import { once } from "node:events";
import { pino } from "pino";
import { lockNamespace } from "../../native/sockets/lock.ts";
import { Failure } from "../../native/values/failure.ts";
import { isLoopback } from "../api/listen-address.ts";
import { healthServer, listen, restServer } from "../api/server.ts";
import { readToken } from "../api/token.ts";
import { openVpnEngine } from "../engines/openvpn/engine.ts";
import { Daemon } from "../site/daemon.ts";
import { requireAllToRun } from "../site/prerequisites.ts";
import { Store } from "../store/store.ts";
import { siteOptions, type InputFlags } from "./flags.ts";
import { UsageError } from "./usage-error.ts";

export interface RunFlags extends InputFlags {
  stateDir: string;
  tokenFile?: string;
  logLevel: string;
}

export async function run(flags: RunFlags): Promise<number> {
  if (!isLoopback(flags.listen.host) && flags.tokenFile === undefined) {
    throw new UsageError("--listen is not on loopback, so others could read the diagnostics. Add --token-file FILE.");
  }
  const token = readToken(flags.tokenFile);
  await requireAllToRun();
  if (!(await lockNamespace())) throw new Failure("Another slicegate runs in this network namespace. Stop it first.");

  const signalled = Promise.race(["SIGTERM", "SIGINT"].map((signal) => once(process, signal)));
  const log = pino({
    level: flags.logLevel,
    base: undefined,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (level) => ({ level }) },
  });
  const options = { ...flags, ...siteOptions(flags) };
  const daemon = new Daemon({ options, store: new Store(flags.stateDir), engine: openVpnEngine(log), log });
  const [rest, health] = [restServer(daemon, token), healthServer(daemon)];
  await listen(rest, flags.listen, "--listen");
  await listen(health, flags.healthListen, "--health-listen");
  daemon.start();
  log.info({ listen: flags.listen, healthListen: flags.healthListen }, "started");

  await signalled;
  log.info("stopping; routes and guards stay until the next start or slicegate cleanup");
  await Promise.all([daemon.stop(), rest.close(), health.close()]);
  return 0;
}
