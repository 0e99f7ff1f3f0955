// Gives new sites their blocks of the slice's subnet.
import { Failure } from "../../native/errors/failure.ts";
import { addressAt, lengthOf, overlaps, prefixFrom, type Prefix } from "../../native/net/address.ts";
import { thirdOctet, tunnelNetwork, type Draft, type LayoutSite, type RemovedSite } from "./layout.ts";

/** Upstream's server passes a whole /24 to its client, so no block is smaller. */
export const smallestBlockLength = 24;
/** A site gets a larger block by default only if this many /24s stay free, which is half of the subnet. */
const plenty = 127;

/** How many /24s a block of this length has. */
function sizeOf(length: number): number {
  return 2 ** (smallestBlockLength - length);
}

/**
 * The free blocks of one length, lowest first, each as the third octet that it starts at. None holds the tunnel
 * addresses.
 */
function freeBlocks(subnet: Prefix, length: number, taken: readonly (Prefix | undefined)[]): number[] {
  const isTaken = new Array<boolean>(256).fill(false);
  for (const block of [tunnelNetwork(subnet), ...taken].filter((one) => one !== undefined)) {
    const first = thirdOctet(block);
    isTaken.fill(true, first, first + sizeOf(lengthOf(block)));
  }
  const size = sizeOf(length);
  const starts = Array.from({ length: 256 / size }, (_, index) => index * size);
  return starts.filter((first) => !isTaken.slice(first, first + size).includes(true));
}

/** How many more sites would fit, each with a /24. */
export function roomLeft({ subnet, sites }: Draft): number {
  const taken = sites.map(({ block }) => block);
  return freeBlocks(subnet, smallestBlockLength, taken).length;
}

/**
 * Cuts the subnet as KubeSlice's controller does, into equal blocks in the sites' order. The last block holds the
 * tunnel addresses and leaves no room for another site, so only its first /24 is given, unless `fillsSubnet` is set.
 * Returns the draft unchanged if there are more sites than blocks.
 */
export function withEqualBlocks(draft: Draft, fillsSubnet: boolean): Draft {
  const { subnet, blockLength, sites } = draft;
  const size = sizeOf(blockLength);
  if (sites.length * size > 256) return draft;
  const placed = sites.map((site, index) => {
    const length = (index + 1) * size === 256 && !fillsSubnet ? smallestBlockLength : blockLength;
    return { ...site, block: prefixFrom(addressAt(subnet, index * size * 256), length) };
  });
  return { ...draft, sites: placed };
}

function noRoom(subnet: Prefix, name: string, length: number, hasSmaller: boolean): Failure {
  return new Failure(
    hasSmaller
      ? `${subnet} has no free /${length} for ${name}. Give a smaller block, such as --block ${smallestBlockLength}.`
      : `${subnet} is full, and has no block for ${name}. Free one with --remove, or start another slice with a ` +
          `--subnet of its own. With --block ${smallestBlockLength} from its first run, a slice holds the most sites.`,
  );
}

/**
 * Gives a block to each site that has none, and moves no other. `length` is the size that the user asked for.
 *
 * A site that returns gets its former block. Any other gets a removed site's only if nothing else is free, and then
 * that of the longest gone, as routes and rules that name it may still be about. Throws if the subnet is full.
 */
export function placeSites(draft: Draft, length?: number): { sites: LayoutSite[]; removed: RemovedSite[] } {
  const { subnet, blockLength } = draft;
  const taken = draft.sites.map(({ block }) => block);
  let { removed } = draft;
  let waiting = taken.filter((block) => block === undefined).length;

  const choose = (name: string): Prefix => {
    const former = removed.find((site) => site.name === name)?.block;
    if (former && (length ?? lengthOf(former)) === lengthOf(former)) return former;
    const reserved = removed.filter((site) => site.name !== name).map(({ block }) => block);
    const unused = (wanted: number): number[] => freeBlocks(subnet, wanted, [...taken, ...reserved]);
    const hasPlenty = unused(smallestBlockLength).length - sizeOf(blockLength) - waiting >= plenty;
    const wanted = length ?? (hasPlenty && unused(blockLength).length > 0 ? blockLength : smallestBlockLength);
    for (let released = 0; released <= reserved.length; released++) {
      const [first] = freeBlocks(subnet, wanted, [...taken, ...reserved.slice(released)]);
      if (first !== undefined) return prefixFrom(addressAt(subnet, first * 256), wanted);
    }
    throw noRoom(subnet, name, wanted, freeBlocks(subnet, smallestBlockLength, taken).length > 0);
  };

  const sites = draft.sites.map((site): LayoutSite => {
    if (site.block) return { ...site, block: site.block };
    waiting--;
    const block = choose(site.name);
    taken.push(block);
    removed = removed.map((gone) => (gone.block && overlaps(gone.block, block) ? { ...gone, block: undefined } : gone));
    return { ...site, block };
  });
  return { sites, removed };
}
