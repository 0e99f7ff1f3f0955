/** Turns good and bad rounds into a verdict. It takes an unbroken run of the other kind to change it. */
export class Score {
  private run = 0;

  constructor(public online: boolean) {}

  /** Whether the verdict changed. */
  record(good: boolean, { down, up }: { down: number; up: number }): boolean {
    this.run = good === this.online ? 0 : this.run + 1;
    if (this.run < (this.online ? down : up)) return false;
    this.set(good);
    return true;
  }

  set(online: boolean): void {
    this.online = online;
    this.run = 0;
  }
}
