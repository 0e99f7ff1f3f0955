// The client's part of a recycler. The new path needs no deed of ours: it comes with the server's new port.
import type { Path } from "../slices/model.ts";
import { pathNamed, stepNumbers, steps, type LivePath, type Recycler } from "./recycler.ts";

export interface ClientTurn {
  recycler: Recycler;
  /** Traffic should leave it. */
  retiring?: Path;
  response?: string;
}

export function clientTurns(recyclers: readonly Recycler[], paths: readonly LivePath[]): ClientTurn[] {
  const running = recyclers.filter(({ hasEnded, hasFailed }) => !hasEnded && !hasFailed);
  const replaced = running.map(({ clientId }) => pathNamed(paths, clientId));
  const replacements = paths.filter((one) => !replaced.includes(one) && one.isUp && one.hasNewestKeys);
  return running.map((recycler, index) => {
    const { asked, answered } = recycler;
    const old = replaced[index];
    const isDone = asked === stepNumbers.create ? replacements.length > index : old?.isActive !== true;
    return {
      recycler,
      retiring: asked >= stepNumbers.drain ? old?.path : undefined,
      response: isDone && answered < asked ? steps[asked]?.response : undefined,
    };
  });
}
