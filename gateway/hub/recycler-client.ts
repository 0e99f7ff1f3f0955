// The client's side of a recycler. The client need not create the new path: it appears when the server publishes the
// new port.
import type { Path } from "../slices/model.ts";
import { pathNamed, stepNumbers, steps, type LivePath, type Recycler } from "./recycler.ts";

export interface ClientTurn {
  recycler: Recycler;
  /** The path that traffic should leave. */
  retiring?: Path;
  response?: string;
}

/** Decides what the client does next for each running recycler. It writes nothing. */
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
