import type { LinkHealth, NumberedWan } from "../../cnf/model.ts";
import type { PathDecision } from "../slices/steering.ts";

/**
 * The health of the policy members that are peers. One is online while a path of its gateway is up and within budget,
 * and the peer says that it is an exit. As with a WAN, new connections move at once, and old ones only once the state
 * has lasted.
 */
export class ExitHealth {
  /** By the member's number. */
  private states = new Map<number, { isOnline: boolean; sinceMs: number }>();

  /** Takes in the site's exits, and the decisions for all paths. */
  follow(exits: readonly NumberedWan[], decisions: readonly PathDecision[]): void {
    const offline = { isOnline: false, sinceMs: performance.now() };
    this.states = new Map(exits.map(({ number }) => [number, this.states.get(number) ?? offline]));
    for (const { number } of exits) this.judge(number, decisions);
  }

  /** Takes in the decisions for all paths of some gateways. Returns whether an exit has come or gone. */
  update(decisions: readonly PathDecision[]): boolean {
    const numbers = new Set(decisions.flatMap(({ path }) => path.allowed.exit?.number ?? []));
    return [...numbers].filter((number) => this.judge(number, decisions)).length > 0;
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

  /** Returns whether the exit's state has changed. */
  private judge(number: number, decisions: readonly PathDecision[]): boolean {
    const isOnline = decisions.some(
      ({ path, isActive, isUp, isOverBudget, peerOffers }) =>
        path.allowed.exit?.number === number && isActive && isUp && !isOverBudget && peerOffers.exit,
    );
    if (this.states.get(number)?.isOnline === isOnline) return false;
    this.states.set(number, { isOnline, sinceMs: performance.now() });
    return true;
  }
}
