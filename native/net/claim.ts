/** The nftables table, routing tables, rule priorities and mark bits that slicegate owns. All others are left alone. */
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
  /**
   * Maps each mark that another program's routing rule matches to the value that packets carry instead. Only a site's
   * claim has it. See `packetMark`.
   */
  movedMarks?: ReadonlyMap<number, number>;
}

export const claimedTables = 1000;
export const claimedPriorities = 1000;

/** The XFRM interface ids that are ours: "SG", and a number of 16 bits. */
export const firstInterfaceId = 0x5347_0000;

export function isOwnInterfaceId(id: number): boolean {
  return id >>> 16 === firstInterfaceId >>> 16;
}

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

/**
 * The order of our policy rules, as offsets from `firstRulePriority`. The kernel tries them one by one for each packet,
 * and again to check its source. So the rules that there are for each path are in two blocks, which other packets skip.
 */
const ruleOrder = {
  sliceByDevice: 20,
  sliceByMark: 30,
  /** A slice's packets for a shared LAN use the main table without its default route, or are unreachable. */
  shared: 31,
  sharedEnd: 32,
  /** Packets from an attachment are unreachable while nftables is not there to mark and filter them. */
  unfiltered: 33,
  /** This host's own packets go on at `unmarkedSkip`, and those from a known device that is no tunnel at `linkLocal`. */
  hostSkip: 36,
  deviceSkip: 37,
  /** At an exit, the slice's other packets go on to the rules for a LAN's. */
  exit: 38,
  /** Packets that nftables has translated go on at `translatedClosed`. The replies from a peer's exit use the main table. */
  translated: 39,
  exitReplies: 41,
  /** The tunnels' block. A packet with no mark uses its slice's table, and all that is left is unreachable. */
  sliceByTunnel: 42,
  tunnelEnd: 43,
  /** The translated packets' block, which others skip. They use the main table, unless they are for a closed range. */
  translatedSkip: 44,
  translatedClosed: 45,
  translatedMain: 46,
  translatedEnd: 47,
  /** The client paths' block. Packets with no mark go on at `linkLocal`. */
  unmarkedSkip: 50,
  /** These three repeat for each of the `pathGroups`. Packets of another group go on at the next group. */
  groupSkip: 51,
  /** A client path's socket uses its WAN's table. */
  pathToWan: 52,
  /** If that table has no route, the destination is unreachable, so the socket cannot use another WAN. */
  pathEnd: 53,
  /** The answers to a peer's probes go to its tunnel, whatever users' rules say. */
  linkLocal: 80,
  linkLocalEnd: 81,
  /** This host's own traffic. The slice's number is added, as two slices may have one subnet. */
  sliceFromHost: 100,
  sliceClosed: 390,
  /** IPsec's remote subnets outrank all but the slices. This host still reaches a next hop inside one. */
  ipsecAnswersToSubnets: 393,
  ipsecNextHops: 394,
  ipsecOwn: 395,
  ipsecForwarded: 396,
  /** The pods of SdewanApplications. The CNF gives their rules no priority, which puts them first. */
  applications: 399,
  /** Users' own rules that come before the WAN policies; their rank is added. They never come before a slice's. */
  usersEarly: 400,
  /** WANs that are on one subnet each reach their own neighbours, which the main table cannot tell apart. */
  neighboursByMark: 650,
  neighboursBySource: 651,
  /** Up to eight priorities, which pass over the main table's routes by a dead WAN. */
  detours: 652,
  /** Connected networks and static routes outrank every WAN policy. */
  mainButDefault: 660,
  /** The same for IPsec's rules below, at a site with no WAN policy too. */
  ipsecMainFirst: 661,
  bypassTables: 665,
  ipsecAnswers: 666,
  /** IPsec tunnels for the Internet take the place of the policies. One for certain subnets outranks one for all LANs. */
  ipsecFromSubnets: 667,
  ipsecFromSubnetsEnd: 668,
  ipsecFromLans: 669,
  /** A packet from a WAN has that WAN's mark, and must not be sent back out by it. */
  fromWan: 670,
  wanByMark: 680,
  /** If the table of a peer's exit has been emptied, its traffic must not go on to the default route. */
  exitEnd: 681,
  wanBySource: 690,
  /** An address that several WANs have leads to the best of them. */
  wanBySharedSource: 691,
  /** strongSwan's question for its source address leads to the best WAN. */
  ipsecToWan: 692,
  /** Packets from a LAN that may use a peer's exit are unreachable while nftables is not there to steer them. */
  unsteered: 695,
  usersLate: 700,
} as const;

/** The client paths' rules are in groups, by the lowest three bits of the mark. A packet meets only its own group's. */
const pathGroups = 8;
const groupSteps = ["groupSkip", "pathToWan", "pathEnd"] as const;
type GroupStep = (typeof groupSteps)[number];

export function rulePriority(claim: Claim, step: Exclude<keyof typeof ruleOrder, GroupStep>): number {
  return claim.firstRulePriority + ruleOrder[step];
}

/** Returns the mark that matches each group's packets, in the order of the groups' rules. */
export function pathGroupMarks({ sliceMarkMask }: Claim): Mark[] {
  const mask = markWithin(sliceMarkMask, pathGroups - 1).value;
  return [0, ...markValues(mask)].map((value) => ({ value, mask }));
}

/** Returns the priority of a step in the group that `mark` belongs to. */
export function groupPriority(claim: Claim, step: GroupStep, mark: Mark): number {
  const group = pathGroupMarks(claim).findIndex(({ value, mask }) => (mark.value & mask) === value);
  return claim.firstRulePriority + ruleOrder[step] + group * groupSteps.length;
}

/** Whether the rules of this priority follow link health. */
export function isSteeredPriority(claim: Claim, priority: number): boolean {
  const { pathToWan, wanBySharedSource, ipsecToWan, detours, mainButDefault } = ruleOrder;
  const offset = priority - claim.firstRulePriority;
  const group = (offset - pathToWan) / groupSteps.length;
  if (Number.isInteger(group) && group >= 0 && group < pathGroups) return true;
  return offset === wanBySharedSource || offset === ipsecToWan || (offset >= detours && offset < mainButDefault);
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

/** Returns a mask of the highest bits that are not in `taken`. It is the default of `policyMarkMask`. */
export function spareBits(taken: number): number {
  return bitsOf(~taken)
    .slice(-bitCount(defaultClaim.policyMarkMask))
    .reduce((sum, bit) => sum + bit, 0);
}

/** Spreads a number's bits over the mask's set bits, as mwan3 does. */
export function markWithin(mask: number, number: number): Mark {
  return { value: bitsOf(mask).reduce((sum, bit, place) => sum + ((number >> place) & 1) * bit, 0), mask };
}

/** The reverse of `markWithin`. */
export function numberWithin(mask: number, mark: number): number {
  return bitsOf(mask).reduce((sum, bit, place) => sum + ((mark & bit) === 0 ? 0 : 2 ** place), 0);
}

/** The most values that `markValues` returns: enough to avoid any sensible rule, and few enough to try them all. */
const maxMarkValues = 2047;

/** Returns the non-zero values that fit the mask, lowest first. */
export function markValues(mask: number): number[] {
  const count = Math.min(maxMarkValues, 2 ** bitCount(mask) - 1);
  const values: number[] = [];
  let value = 0;
  while (values.length < count) {
    // Setting the bits outside the mask lets the carry pass over them.
    value = (((value | ~mask) + 1) & mask) >>> 0;
    values.push(value);
  }
  return values;
}

/**
 * Returns the value that packets, sockets and routing rules use for a mark. It differs from the mark only if that has
 * been moved. Connection marks never move.
 */
export function packetMark({ movedMarks }: Claim, mark: Mark): Mark {
  return { value: movedMarks?.get(mark.value) ?? mark.value, mask: mark.mask };
}

/** Rewrites a user's match on a packet mark, so that it still matches a WAN or a slice whose mark has been moved. */
export function followingMoves<Test extends Mark>(claim: Claim, test: Test): Test {
  let { value } = test;
  for (const mask of [claim.wanMarkMask, claim.sliceMarkMask].filter((ours) => (ours & ~test.mask) === 0)) {
    const moved = packetMark(claim, { value: (value & mask) >>> 0, mask });
    value = ((value & ~mask) | moved.value) >>> 0;
  }
  return { ...test, value };
}
