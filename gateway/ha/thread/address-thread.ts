import { MessageChannel, receiveMessageOnPort, Worker } from "node:worker_threads";
import type { Prefix } from "../../../native/net/address.ts";
import type { AddressPorts } from "../address-holder.ts";
import type { HaNetwork } from "../fitness.ts";
import type { AddressOutcome, AddressWorkerStart, AddressWrite } from "./address-worker.ts";

/** How long the election waits for the kernel between two of its ticks. It is well below the silence of a takeover. */
const patienceMs = 100;

/**
 * Writes the shared addresses on a thread of its own, in order. Such a write takes a lock that all namespaces share, and
 * another program can hold that for seconds, as when a pod's devices are removed. The heartbeats must go on meanwhile.
 *
 * A call normally returns when its write is done. If the kernel is slow, it returns sooner and the write follows.
 */
export class AddressThread implements Omit<AddressPorts, "announce"> {
  private readonly channel = new MessageChannel();
  private readonly doneCount = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  /** The outcome of each address's last write that has been done, by its device and prefix. */
  private readonly failures = new Map<string, string>();
  private sentCount = 0;
  private waitedMs = 0;

  constructor() {
    const workerData: AddressWorkerStart = { port: this.channel.port2, doneCount: this.doneCount };
    // Its output is not piped to ours, because that would open our standard streams.
    const options = { workerData, transferList: [workerData.port], execArgv: [], stdout: true, stderr: true };
    new Worker(new URL("address-worker.js", import.meta.url), options);
  }

  /** Call this at each tick of the election. */
  tick(): void {
    this.waitedMs = 0;
  }

  lease({ name }: HaNetwork, prefix: Prefix, seconds: number): string | undefined {
    this.write({ device: name, prefix, seconds });
    return this.failures.get(`${name} ${prefix}`);
  }

  remove({ name }: HaNetwork, prefix: Prefix): void {
    this.write({ device: name, prefix, seconds: undefined });
  }

  /** The thread ends when every write is done. The calling thread lives until then. */
  stop(): void {
    this.channel.port1.close();
  }

  private write(write: AddressWrite): void {
    const { port1: port } = this.channel;
    const startMs = performance.now();
    port.postMessage(write);
    // This does not wait if an earlier write is still not done.
    Atomics.wait(this.doneCount, 0, this.sentCount++, Math.max(0, patienceMs - this.waitedMs));
    this.waitedMs += performance.now() - startMs;
    for (let next = receiveMessageOnPort(port); next; next = receiveMessageOnPort(port)) {
      const { device, prefix, failure } = next.message as AddressOutcome;
      if (failure) this.failures.set(`${device} ${prefix}`, failure);
      else this.failures.delete(`${device} ${prefix}`);
    }
  }
}
