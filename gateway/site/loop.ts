/** Runs a job whenever it is asked for, never twice at once. Requests that come meanwhile make one more run. */
export class Loop {
  private running: Promise<void> | undefined;
  private wanted = false;
  private stopped = false;

  /** The job reports its own expected failures. Anything that it throws is a bug, and ends the process. */
  constructor(private readonly job: () => Promise<void>) {}

  request(): void {
    this.wanted = true;
    this.running ??= this.run();
  }

  /** Resolves once a run that began after this call has ended. */
  async settle(): Promise<void> {
    this.request();
    await this.running;
  }

  async idle(): Promise<void> {
    await this.running;
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await this.running;
  }

  private async run(): Promise<void> {
    // The caller may be in the middle of changing what the job reads.
    await Promise.resolve();
    while (this.wanted && !this.stopped) {
      this.wanted = false;
      await this.job();
    }
    this.running = undefined;
  }
}
