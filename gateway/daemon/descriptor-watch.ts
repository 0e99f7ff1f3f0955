import { problem, type Problem } from "../../native/errors/problem.ts";
import { hasSpareDescriptors } from "../../native/process/descriptors.ts";
import { everySecond } from "../../native/timers/beat.ts";

/** The API cannot answer while there are no descriptors, so the problem stays for this long afterwards. */
const shownMs = 60_000;

/** Tells when the daemon runs out of file descriptors, and when it has them again. */
export class DescriptorWatch {
  private state: "fine" | "short" | "recovered" = "fine";
  private shortMs = -Infinity;
  private stopChecks: (() => void) | undefined;

  constructor(private readonly onChange: () => void) {}

  get problems(): Problem[] {
    if (this.state === "fine") return [];
    const message =
      "The daemon has run out of file descriptors within the last minute. Without them it cannot fail over, apply an " +
      "edit or start a tunnel. Raise its limit on open files (LimitNOFILE under systemd), or the host's fs.file-max.";
    return [problem("descriptors-exhausted", { object: "Site" }, message)];
  }

  start(): void {
    this.stopChecks = everySecond(() => this.check());
  }

  stop(): void {
    this.stopChecks?.();
  }

  private check(): void {
    const before = this.state;
    if (hasSpareDescriptors()) this.state = performance.now() - this.shortMs < shownMs ? "recovered" : "fine";
    else {
      this.state = "short";
      this.shortMs = performance.now();
    }
    if (this.state !== before) this.onChange();
  }
}
