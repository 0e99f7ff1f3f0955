import type {
  GatewayStatus,
  InterfaceStatus,
  IpsecTunnelStatus,
  PathStatus,
  Problem,
  SiteStatus,
} from "../status/types.ts";

/** Worst first. Each is a class of the style. */
const tones = ["bad", "warn", "good", "idle"] as const;
export type Tone = (typeof tones)[number];

type State =
  | InterfaceStatus["state"]
  | GatewayStatus["state"]
  | IpsecTunnelStatus["state"]
  | PathStatus["standing"]
  | Problem["severity"]
  | SiteStatus["condition"]
  | "info";

const toneByState: Record<State, Tone> = {
  online: "good",
  up: "good",
  good: "good",
  degraded: "warn",
  pending: "warn",
  connecting: "warn",
  returning: "warn",
  poor: "warn",
  leaving: "warn",
  warning: "warn",
  offline: "bad",
  missing: "bad",
  down: "bad",
  invalid: "bad",
  error: "bad",
  ok: "good",
  backup: "warn",
  unknown: "idle",
  disabled: "idle",
  standby: "idle",
  waiting: "idle",
  info: "idle",
};

export function toneOf(state: State): Tone {
  return toneByState[state];
}

export function worstFirst<Item>(items: readonly Item[], stateOf: (item: Item) => State): Item[] {
  const rank = (item: Item): number => tones.indexOf(toneOf(stateOf(item)));
  return items.toSorted((one, other) => rank(one) - rank(other));
}
