import type { HaRole } from "../../ha/election.ts";
import type { MemberInput } from "../../ha/model.ts";
import type { PartnerPort } from "../../paths/ports.ts";
import type { Path } from "../../slices/model.ts";

/** One gateway's part in a planned handover, while that is under way. Paths are named by their keys. */
export interface HandoverPart extends Pick<MemberInput, "borrows" | "successor"> {
  runs(path: string): boolean;
  /** Traffic must leave these. */
  leaving?: ReadonlySet<string>;
  isQuiet: boolean;
}

/** What the gateway's role asks of steering. A gateway that is alone at its site is active, and nothing here changes. */
export class Duty implements PartnerPort {
  hasStandby = false;
  handover: HandoverPart | undefined;
  /** The stored keys have come from the other gateway. */
  hasAdoptedKeys = false;
  /** On a standby: the keys of the WANs whose probes fail at the active gateway. */
  failingWans: readonly string[] = [];

  constructor(public role: HaRole) {}

  get isStandby(): boolean {
    return this.role === "standby";
  }

  get hasPaths(): boolean {
    return !this.isStandby || this.handover !== undefined;
  }

  get isQuiet(): boolean {
    return this.isStandby || this.handover?.isQuiet === true;
  }

  /** Whether the path's tunnel may run here. */
  runs({ key }: Path): boolean {
    return this.handover?.runs(key) ?? !this.isStandby;
  }

  isLeaving({ key }: Path): boolean {
    return this.handover?.leaving?.has(key) ?? false;
  }
}
