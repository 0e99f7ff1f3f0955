import { setTimeout as sleep } from "node:timers/promises";
import { longestWaitMs } from "../../gateway/paths/liveness.ts";
import { Dice } from "./dice.ts";
import { aftermath, disagreements, drift, lasting, leaks } from "./invariants.ts";
import { dealRounds } from "./rounds.ts";

/** The longest that an honest recovery takes is two tries of other keys at a server. */
const usualDeadlineMs = 60_000;

export class Chaos {
  /** All that has been done, as lines. */
  readonly story = [];
  steps = 0;
  /** The longest wait for status and wire to agree: after a round's last step, and after the last was undone. */
  readonly longestMs = { faulty: 0, healed: 0 };
  private readonly rounds;

  constructor(
    readonly world,
    readonly seed,
    private readonly options: { onLine?; deadlineMs? } = {},
  ) {
    this.rounds = dealRounds(world, new Dice(seed));
  }

  /** Piles up some steps, checks, undoes those that last, and checks again. */
  playRound() {
    const { steps, undoOrder } = this.rounds.next().value;
    return this.telling(async () => {
      for (const { site, text, apply, pauseMs } of steps) {
        this.tell(`${site.name}: ${text}`);
        const detail = await apply();
        if (typeof detail === "string") this.tell(`  ${detail}`);
        this.steps++;
        await sleep(pauseMs);
      }
      await this.agree("faulty");
      for (const { site, text, undo } of undoOrder) {
        this.tell(`${site.name}: undone: ${text}`);
        await undo();
      }
      await this.agree("healed");
      await this.settle();
    });
  }

  /** Waits until all is well. */
  async settle() {
    // A change of keys begins only when the other path is trusted, which one that has flapped must wait for.
    await this.require(() => aftermath(this.world, { mayBeDamped: true }));
    await this.require(() => aftermath(this.world), longestWaitMs);
  }

  finish() {
    return this.telling(async () => {
      this.tell("a fresh start of each site");
      refuse(await drift(this.world));
    });
  }

  private async agree(phase) {
    const sinceMs = performance.now();
    await this.require(() => disagreements(this.world));
    this.longestMs[phase] = Math.max(this.longestMs[phase], performance.now() - sinceMs);
    this.tell("status and wire agree");
  }

  private async require(check, extraMs = 0) {
    const found = await lasting(check, this.options.deadlineMs ?? usualDeadlineMs + extraMs);
    refuse([...(await leaks(this.world)), ...found]);
  }

  private tell(text) {
    this.story.push(`${new Date().toISOString().slice(11, 23)}  ${text}`);
    this.options.onLine?.(this.story.at(-1));
  }

  private async telling(work) {
    try {
      await work();
    } catch (error) {
      const logs = this.world.sites.map(({ name, daemon }) => `${name}'s log ends:\n${daemon.output.slice(-8000)}`);
      const parts = [
        ...logs,
        `The steps of seed ${this.seed}:`,
        ...this.story,
        `Seed ${this.seed} failed:`,
        error.message,
      ];
      throw new Error(parts.join("\n"), { cause: error });
    }
  }
}

function refuse(found) {
  if (found.length > 0) throw new Error(found.join("\n"));
}
