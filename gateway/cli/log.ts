import { write } from "node:fs";
import { pino, type Logger } from "pino";

const maxQueuedBytes = 2 ** 20;
const retryMs = 100;

/**
 * Writes lines to a descriptor whose reader may be slow or stuck. Nothing waits for it, not even the process's exit,
 * which pino's own destination would hold up. Lines that do not fit the queue are dropped and counted.
 */
export class LogQueue {
  private lines: string[] = [];
  /** Includes the bytes that are being written. */
  private queuedBytes = 0;
  private dropped = 0;

  /** `onDropped` is called once the reader has caught up. */
  constructor(
    private readonly descriptor: number,
    private readonly onDropped: (lines: number) => void,
  ) {}

  write(line: string): void {
    const isIdle = this.queuedBytes === 0;
    if (this.queuedBytes >= maxQueuedBytes) {
      this.dropped++;
      return;
    }
    this.lines.push(line);
    this.queuedBytes += Buffer.byteLength(line);
    if (isIdle) this.sendNext();
  }

  private sendNext(): void {
    const { lines, dropped } = this;
    this.lines = [];
    if (lines.length > 0) return this.send(Buffer.from(lines.join("")));
    this.dropped = 0;
    if (dropped > 0) this.onDropped(dropped);
  }

  private send(bytes: Buffer): void {
    write(this.descriptor, bytes, (error, written) => {
      if (error?.code === "EAGAIN") {
        setTimeout(() => this.send(bytes), retryMs).unref();
        return;
      }
      // With the reader gone or the disk full, the lines are lost.
      const done = error ? bytes.length : written;
      this.queuedBytes -= done;
      if (done < bytes.length) this.send(bytes.subarray(done));
      else this.sendNext();
    });
  }
}

/** The daemon's log, as JSON lines on its standard output. */
export function openLog(level: string): Logger {
  const queue = new LogQueue(1, (lines) => log.warn({ lines }, "log lines were dropped, as nothing read them"));
  const log: Logger = pino(
    {
      level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (name) => ({ level: name }) },
    },
    queue,
  );
  return log;
}
