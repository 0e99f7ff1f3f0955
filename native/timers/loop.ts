/** Runs a job on request, never twice at once. All requests that arrive during a run cause one more run. */
export class Loop {
  private running: Promise<void> | undefined;
  private current: Promise<void> | undefined;
  private settling: (() => void)[] = [];
  private wanted = false;
  private stopped = false;

  /** The job must handle its expected failures. Anything that it throws is a bug, and ends the process. */
  constructor(private readonly job: () => Promise<void>) {}

  request(): void {
    this.wanted = true;
    this.running ??= this.run();
  }

  /**
   * Requests a run, and resolves when a run that began after this call has ended, or the loop has stopped. It does not
   * wait for later runs.
   */
  settle(): Promise<void> {
    this.request();
    return new Promise((resolve) => this.settling.push(resolve));
  }

  /** Resolves when all runs requested before this call have ended. It causes no extra run. */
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
      this.current = this.job();
      await this.current;
      for (const resolve of settling) resolve();
    }
    for (const resolve of this.settling.splice(0)) resolve();
    this.running = undefined;
  }
}
