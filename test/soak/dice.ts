import { createHash } from "node:crypto";

/** Every choice of a run. The same seed gives the same choices. */
export class Dice {
  private throws = 0;

  constructor(private readonly seed) {}

  below(count) {
    return createHash("sha256").update(`${this.seed} ${this.throws++}`).digest().readUInt32BE() % count;
  }

  pick(choices) {
    return choices[this.below(choices.length)];
  }

  shuffled(choices) {
    const left = [...choices];
    return choices.map(() => left.splice(this.below(left.length), 1)[0]);
  }
}
