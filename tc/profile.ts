/** KubeSlice's classes, with their code points from RFC 2597 and RFC 3246. */
export const dscpValues = {
  Default: 0,
  AF11: 10,
  AF12: 12,
  AF13: 14,
  AF21: 18,
  AF22: 20,
  AF23: 22,
  AF31: 26,
  AF32: 28,
  AF33: 30,
  AF41: 34,
  AF42: 36,
  AF43: 38,
  EF: 46,
} as const;

export type DscpClass = keyof typeof dscpValues;
export const dscpClasses = Object.keys(dscpValues) as DscpClass[];

export interface QosProfile {
  /** 0 is unshaped. */
  ceilingKbps: number;
  guaranteedKbps: number;
  /** 0 is first in line for spare rate. */
  priority: number;
  dscpClass: DscpClass;
}

export const unshaped: QosProfile = { ceilingKbps: 0, guaranteedKbps: 0, priority: 0, dscpClass: "Default" };

/** Returns the stricter of two ceilings, where 0 is none. */
export function lowerCeiling(oneKbps: number, otherKbps: number): number {
  return oneKbps > 0 && otherKbps > 0 ? Math.min(oneKbps, otherKbps) : oneKbps + otherKbps;
}
