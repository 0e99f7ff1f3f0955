import { closeSync, openSync } from "node:fs";
import { isDescriptorShortage } from "../../native/values/descriptors.ts";
import { Failure } from "../../native/values/failure.ts";
import { problem, type Problem } from "../../native/values/problem.ts";

/** Enough to start one program or thread. */
const spareDescriptors = 12;
const checkMs = 1000;
/** Nobody can ask for the status while there are no descriptors, so the problem stays for a time afterwards. */
const shownMs = 60_000;

function hasSpareDescriptors(): boolean {
  const opened: number[] = [];
  try {
    while (opened.length < spareDescriptors) opened.push(openSync("/dev/null", "r"));
    return true;
  } catch (error) {
    return !isDescriptorShortage(error);
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

/** Throws a Failure, for work that could not be tried again if it ran out of descriptors half-way. */
export function requireSpareDescriptors(): void {
  if (!hasSpareDescriptors()) throw new Failure("too many open files");
}

/** For an `import()` at first use. Node never tries a failed import again, so this fails with a Failure before it. */
export function lazily<Value>(load: () => Promise<Value>): () => Promise<Value> {
  let loaded: Promise<Value> | undefined;
  return async () => {
    if (!loaded) requireSpareDescriptors();
    return (loaded ??= load());
  };
}

/** Tells when the daemon runs out of file descriptors, and when it has them again. */
export class DescriptorWatch {
  private state: "fine" | "short" | "recovered" = "fine";
  private shortMs = -Infinity;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly onChange: () => void) {}

  get problems(): Problem[] {
    if (this.state === "fine") return [];
    const message =
      "The daemon has run out of file descriptors within the last minute. Without them it cannot fail over, apply an " +
      "edit or start a tunnel. Raise its limit on open files (LimitNOFILE under systemd), or the host's fs.file-max.";
    return [problem("descriptors-exhausted", { object: "Site" }, message)];
  }

  start(): void {
    this.timer = setInterval(() => this.check(), checkMs).unref();
  }

  stop(): void {
    clearInterval(this.timer);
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
