/** Runs a job whenever it is asked for, never twice at once. Requests that come meanwhile make one more run. */
export class Loop {
  private running: Promise<void> | undefined;
  private current: Promise<void> | undefined;
  private settling: (() => void)[] = [];
  private wanted = false;
  private stopped = false;

  /** The job reports its own expected failures. Anything that it throws is a bug, and ends the process. */
  constructor(private readonly job: () => Promise<void>) {}

  request(): void {
    this.wanted = true;
    this.running ??= this.run();
  }

  /** Resolves once a run that began after this call has ended, however many more are asked for. */
  settle(): Promise<void> {
    this.request();
    return new Promise((resolve) => this.settling.push(resolve));
  }

  /** Resolves once what was asked for before this call is done. */
  async catchUp(): Promise<void> {
    await (this.wanted ? this.settle() : this.current);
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
      const settling = this.settling.splice(0);
      await (this.current = this.job());
      for (const resolve of settling) resolve();
    }
    for (const resolve of this.settling.splice(0)) resolve();
    this.running = undefined;
  }
}
