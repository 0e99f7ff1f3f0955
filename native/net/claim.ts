/** The parts of the kernel's shared number spaces that are ours. Everything outside them is left alone. */
export interface Claim {
  nftTable: string;
  /** Marks our routes and rules. */
  routeProtocol: number;
  /** The first of `claimedTables` routing tables. */
  firstTable: number;
  /** The first of `claimedPriorities` rule priorities. */
  firstRulePriority: number;
  wanMarkMask: number;
  /** Holds a slice's number on its inner packets and a path's on its outer ones. */
  sliceMarkMask: number;
  /** Only in connection marks, and only of policies with failback: tells which policy placed a connection. */
  policyMarkMask: number;
  /** In a site's claim: what packets carry in place of the marks that other programs' rules match. See `packetMark`. */
  movedMarks?: ReadonlyMap<number, number>;
}

export const claimedTables = 1000;
export const claimedPriorities = 1000;

export const defaultClaim: Claim = {
  nftTable: "slicegate",
  routeProtocol: 83,
  firstTable: 21000,
  firstRulePriority: 21000,
  wanMarkMask: 0x3f00,
  // Leaves kube-proxy's 0x4000 and 0x8000 free.
  sliceMarkMask: 0x07ff_0000,
  policyMarkMask: 0xf800_0000,
};

/** The order of our policy rules, as offsets from `firstRulePriority`. */
const ruleOrder = {
  /** A client path's socket goes to its WAN… */
  pathToWan: 0,
  /** …and nowhere else. */
  pathEnd: 10,
  sliceByDevice: 20,
  sliceByMark: 30,
  /** What nftables has translated on its way out of a tunnel. */
  translated: 35,
  /** All else that a tunnel delivers stays in its slice's table. */
  tunnelEnd: 40,
  /** And so does what comes from an attachment while nftables is not there to mark and filter it. */
  unfiltered: 45,
  /** This host's own traffic. The slice's number is added, as two slices may have one subnet. */
  sliceFromHost: 100,
  sliceClosed: 390,
  /** The answers to a peer's probes go to its tunnel, whatever users' rules say. */
  linkLocal: 394,
  linkLocalEnd: 395,
  /** Users' own rules that come before the WAN policies; their rank is added. They never come before a slice's. */
  usersEarly: 400,
  /** WANs that are on one subnet each reach their own neighbours, which the main table cannot tell apart. */
  neighboursByMark: 650,
  neighboursBySource: 651,
  /** Up to eight priorities, which pass over the main table's routes by a dead WAN. */
  detours: 652,
  /** Connected networks and static routes outrank every WAN policy. */
  mainButDefault: 660,
  bypassTables: 665,
  /** A packet from a WAN has that WAN's mark, and must not be sent back out by it. */
  fromWan: 670,
  wanByMark: 680,
  wanBySource: 690,
  /** An address that several WANs have leads to the best of them. */
  wanBySharedSource: 691,
  usersLate: 700,
} as const;

export function rulePriority(claim: Claim, step: keyof typeof ruleOrder): number {
  return claim.firstRulePriority + ruleOrder[step];
}

/** Whether the rules of this priority follow link health. */
export function isSteeredPriority(claim: Claim, priority: number): boolean {
  const { pathToWan, wanBySharedSource, detours, mainButDefault } = ruleOrder;
  const offset = priority - claim.firstRulePriority;
  return offset === pathToWan || offset === wanBySharedSource || (offset >= detours && offset < mainButDefault);
}

export interface Mark {
  value: number;
  mask: number;
}

const allBits = Array.from({ length: 32 }, (_, place) => 2 ** place);

function bitsOf(mask: number): number[] {
  return allBits.filter((bit) => (mask & bit) !== 0);
}

export function bitCount(mask: number): number {
  return bitsOf(mask).length;
}

/** The highest bits that `taken` leaves, for the policy mask's default. */
export function spareBits(taken: number): number {
  return bitsOf(~taken)
    .slice(-bitCount(defaultClaim.policyMarkMask))
    .reduce((sum, bit) => sum + bit, 0);
}

/** Spreads a number's bits over the mask's set bits, as mwan3 does. */
export function markWithin(mask: number, number: number): Mark {
  return { value: bitsOf(mask).reduce((sum, bit, place) => sum + ((number >> place) & 1) * bit, 0), mask };
}

/** Enough to avoid any sensible rule, and few enough to try them all. */
const mostMarkValues = 2047;

/** The mask's values but zero, lowest first. */
export function markValues(mask: number): number[] {
  let value = 0;
  // Setting the bits outside the mask lets the carry pass over them.
  const next = (): number => (value = (((value | ~mask) + 1) & mask) >>> 0);
  return Array.from({ length: Math.min(mostMarkValues, 2 ** bitCount(mask) - 1) }, next);
}

/** What packets, sockets and routing rules have for this mark. Connections always have the mark itself. */
export function packetMark({ movedMarks }: Claim, mark: Mark): Mark {
  return { value: movedMarks?.get(mark.value) ?? mark.value, mask: mark.mask };
}

/** A user's test of a packet mark, changed so that it still matches a WAN or a slice whose mark has moved. */
export function followingMoves<Test extends Mark>(claim: Claim, test: Test): Test {
  let { value } = test;
  for (const mask of [claim.wanMarkMask, claim.sliceMarkMask].filter((ours) => (ours & ~test.mask) === 0)) {
    const moved = packetMark(claim, { value: (value & mask) >>> 0, mask });
    value = ((value & ~mask) | moved.value) >>> 0;
  }
  return { ...test, value };
}
