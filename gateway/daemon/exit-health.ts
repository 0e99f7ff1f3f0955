import type { LinkHealth, NumberedWan } from "../../cnf/model.ts";
import type { PathDecision } from "../slices/steering.ts";

/**
 * The health of the policy members that are peers. One is online while a path of its gateway is up and the peer says
 * that it is an exit. As with a WAN, new connections move at once, and old ones only once the state has lasted.
 */
export class ExitHealth {
  /** By the member's number. */
  private states = new Map<number, { isOnline: boolean; sinceMs: number }>();

  follow(exits: readonly NumberedWan[], decisions: readonly PathDecision[]): void {
    const former = this.states;
    this.states = new Map(
      exits.map(({ number }) => {
        const isOnline = decisions.some(
          ({ path, isActive, isUp, peerOffers }) =>
            path.allowed.exit?.number === number && isActive && isUp && peerOffers.exit,
        );
        const state = former.get(number);
        return [number, state?.isOnline === isOnline ? state : { isOnline, sinceMs: performance.now() }];
      }),
    );
  }

  health({ number, tracking }: NumberedWan): LinkHealth {
    const { isOnline = false, sinceMs = performance.now() } = this.states.get(number) ?? {};
    const lastedMs = performance.now() - sinceMs;
    const absence = lastedMs >= tracking.flushAfterMs ? "confirmed" : "suspected";
    return {
      usable: true,
      online: isOnline,
      isHeld: false,
      everAnswered: true,
      absence: isOnline ? undefined : absence,
      provenForMs: isOnline ? lastedMs : undefined,
      faultBy: () => undefined,
      staysPoorBy: () => false,
    };
  }
}
