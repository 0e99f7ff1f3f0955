// Calls to the peer of a path, through its tunnel.
import type * as Grpc from "@grpc/grpc-js";
import { Failure } from "../../native/errors/failure.ts";
import { expectedFailure, lazily } from "../../native/process/descriptors.ts";
import { Semaphore } from "../../native/timers/semaphore.ts";
import { channelLimits, type Page, type ReadRequest } from "../peers/protocol.ts";
import type { BeginAnswer, BeginRequest, EndAnswer } from "../peers/speedtest.ts";
import type { Path } from "../slices/model.ts";
import { peerStatusPort } from "../slices/numbers.ts";

/** gRPC is loaded at first use, so that it delays no start and a site with no peer never has it. */
export const loadService = lazily(() => import("./service.ts"));

/** Enough for a page at 32 kbit/s. */
const channelCallMs = 20_000;
const statusCallMs = 5000;
/** Bounds the descriptors and the work when all of a large site's gateways come up at once. */
const channelCalls = new Semaphore(32);

/** The peer lacks the method, as an earlier release does. */
export class Unimplemented extends Failure {}

/** Makes one call on a connection of its own. Rejects with a Failure, whose text has nothing that the peer wrote. */
async function call<Request, Response>(
  { linkLocal }: Path,
  method: Grpc.MethodDefinition<Request, Response>,
  request: Request,
  timeoutMs: number,
  signal?: AbortSignal,
): Promise<Response> {
  const { grpc } = await loadService();
  if (signal?.aborted) throw new Failure("the call was cancelled");
  const client = new grpc.Client(`ipv4:${linkLocal.peer}:${peerStatusPort}`, grpc.credentials.createInsecure(), {
    "grpc.enable_http_proxy": 0,
    "grpc.enable_channelz": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.max_receive_message_length": channelLimits.messageBytes,
  });
  return new Promise((resolve, reject) => {
    const { path, requestSerialize, responseDeserialize } = method;
    const options = { deadline: Date.now() + timeoutMs };
    const cancel = (): void => running.cancel();
    const running = client.makeUnaryRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      options,
      (error, response) => {
        signal?.removeEventListener("abort", cancel);
        client.close();
        const code = error?.code ?? grpc.status.UNKNOWN;
        const message = `the call ended with ${grpc.status[code]}`;
        if (response) resolve(response);
        else reject(code === grpc.status.UNIMPLEMENTED ? new Unimplemented(message) : new Failure(message));
      },
    );
    signal?.addEventListener("abort", cancel);
  });
}

/** Asks the peer's sidecar, as ours is asked. Undefined if it gives no name. */
export async function askPodName(path: Path): Promise<string | undefined> {
  try {
    const { getStatus } = await loadService();
    return (await call(path, getStatus, {}, statusCallMs)).gatewayPodName;
  } catch (error) {
    expectedFailure(error);
    return undefined;
  }
}

export async function readPage(path: Path, request: ReadRequest, signal: AbortSignal): Promise<Page> {
  const { readChannel } = await loadService();
  return channelCalls.take(() => call(path, readChannel, request, channelCallMs, signal));
}

export async function beginSpeedtest(path: Path, request: BeginRequest, signal: AbortSignal): Promise<BeginAnswer> {
  return call(path, (await loadService()).beginRun, request, channelCallMs, signal);
}

export async function endSpeedtest(path: Path, signal: AbortSignal): Promise<EndAnswer> {
  return call(path, (await loadService()).endRun, {}, channelCallMs, signal);
}
