// Moves our packet marks away from those that other programs' routing rules match. Only packet marks move. Numbers,
// tables, zones and connection marks stay, so no connection is lost when such a rule appears.
import type { OpenTunnels } from "../../cnf/ipsec/answers.ts";
import { answerMark } from "../../cnf/ipsec/numbers.ts";
import type { MultiWan } from "../../cnf/model.ts";
import { verdictMark, wanMark } from "../../cnf/routing/numbers.ts";
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Family } from "../../native/net/address.ts";
import type { Allocator } from "../../native/net/allocator.ts";
import { markValues, type Claim, type Mark } from "../../native/net/claim.ts";
import { matchesMark, type ForeignRule } from "../../native/net/foreign-rule.ts";
import type { NumberedSlice, Path } from "../slices/model.ts";
import { pathMark, sliceMark } from "../slices/numbers.ts";

const useKinds = ["WANs", "slices", "tunnels", "IPsec peers"] as const;

/** A mark that some of our packets carry. */
export interface MarkUse {
  kind: (typeof useKinds)[number];
  families: readonly Family[];
  mark: Mark;
}

export interface MarkedSite {
  multiWan: MultiWan;
  slices: readonly NumberedSlice[];
  paths: readonly Path[];
  ipsec: readonly OpenTunnels[];
}

/**
 * Whether the rule would capture these packets if their mark were `value`. A slice's packets to and from a WAN carry
 * that WAN's mark too, and one rule may match on both.
 */
function captures(
  rule: ForeignRule,
  { kind, families }: MarkUse,
  value: number,
  wanValues: readonly number[],
): boolean {
  if (!families.includes(rule.family) || (kind === "tunnels" && rule.isForwardOnly)) return false;
  if (matchesMark(rule, value)) return true;
  return kind === "slices" && wanValues.some((wan) => matchesMark(rule, value + wan) && !matchesMark(rule, wan));
}

function wanValuesOf(uses: readonly MarkUse[]): number[] {
  return uses.flatMap(({ kind, families, mark }) => (kind === "WANs" && families.includes(4) ? mark.value : []));
}

/** Returns every mark in use, with the value that follows from its number. `claim` must have no moved marks yet. */
function usualUses({ multiWan: { wans, exits, rules }, slices, paths, ipsec }: MarkedSite, claim: Claim): MarkUse[] {
  const families = distinct<Family>([4, ...wans.map(({ family }) => family)]);
  const verdicts = wans.length + rules.length > 0 ? (["unreachable", "blackhole", "default"] as const) : [];
  return [
    ...[...wans, ...exits].map(({ family, number }): MarkUse => ({
      kind: "WANs",
      families: [family],
      mark: wanMark(claim, number),
    })),
    ...verdicts.map((verdict): MarkUse => ({ kind: "WANs", families, mark: verdictMark(claim, verdict) })),
    ...slices.map((slice): MarkUse => ({ kind: "slices", families: [4], mark: sliceMark(claim, slice) })),
    ...paths.map((path): MarkUse => ({ kind: "tunnels", families: [4], mark: pathMark(claim, path) })),
    ...ipsec.map((open): MarkUse => ({
      kind: "IPsec peers",
      families: open.families,
      mark: answerMark(claim, open.isRouteBased),
    })),
  ];
}

interface Choice {
  isFree: (value: number) => boolean;
  /** The free values, highest first, because the allocator hands out low numbers first. */
  spare: number[];
}

/**
 * Returns the values that no rule captures. A rule that captures every value is ignored, or we could not avoid the
 * other rules either.
 */
function choiceFor(use: MarkUse, rules: readonly ForeignRule[], wanValues: readonly number[]): Choice {
  const values = markValues(use.mark.mask);
  const avoidable = rules.filter((rule) => values.some((value) => !captures(rule, use, value, wanValues)));
  const isFree = (value: number): boolean => !avoidable.some((rule) => captures(rule, use, value, wanValues));
  return { isFree, spare: values.filter(isFree).reverse() };
}

const tailscale = { mask: 0xff_0000, bypass: 0x8_0000, masquerade: 0x4_0000 } as const;

/**
 * Adds a rule for Tailscale's masquerade mark if its routing rules show that it runs here. No real routing rule names
 * that mark, but we must avoid it too.
 */
function withImpliedRules(rules: readonly ForeignRule[]): readonly ForeignRule[] {
  const { mask, bypass, masquerade } = tailscale;
  const sign = rules.find(({ family, mark }) => family === 4 && mark?.value === bypass && mark.mask === mask);
  return sign ? [...rules, { ...sign, mark: { value: masquerade, mask } }] : rules;
}

function keyOf({ value, mask }: Mark): string {
  return `0x${value.toString(16)}/0x${mask.toString(16)}`;
}

/** Returns a problem for each rule that captures packets with one of these marks. */
export function takenMarkProblems(rules: readonly ForeignRule[], uses: readonly MarkUse[]): Problem[] {
  const wanValues = wanValuesOf(uses);
  return rules.flatMap((rule) => {
    const taken = uses.filter((use) => captures(rule, use, use.mark.value, wanValues));
    const kinds = useKinds.filter((kind) => taken.some((use) => use.kind === kind));
    if (kinds.length === 0) return [];
    const { family, priority, text, isSelective } = rule;
    const whose = new Intl.ListFormat("en-GB").format(kinds);
    const message = `Another program's IPv${family} routing rule "${priority}: ${text}" comes before slicegate's, and takes ${isSelective ? "some" : "the"} packets of its ${whose}. Give that rule a later priority, or lower kernel.firstRulePriority.`;
    return problem(
      "rule-foreign",
      { object: `Rule/ipv${family}/${priority}` },
      message,
      isSelective ? "warning" : "error",
    );
  });
}

/**
 * Gives another packet mark to each WAN, slice and path whose mark one of `rules` matches. Returns the claim with those
 * moves, the marks now in use, and a problem for each rule that could not be avoided.
 *
 * A moved mark does not move back when the rule goes, because changing a path's mark restarts its tunnel.
 */
export function avoidForeignRules(
  site: MarkedSite,
  claim: Claim,
  rules: readonly ForeignRule[],
  allocator: Allocator,
): { claim: Claim; uses: MarkUse[]; problems: Problem[] } {
  const usual = usualUses(site, claim);
  const previous = allocator.stored("marks");
  // Skip rules that match unmarked packets. They are for all traffic, and the one mark that they spare is their own
  // program's.
  const byMark = withImpliedRules(rules.filter((rule) => !matchesMark(rule, 0)));
  const reserved = new Set(usual.map(({ mark }) => mark.value));
  // A value that has just been given up is not handed out at once: packets and processes may still carry it.
  const held = new Set([...reserved, ...previous.values()]);
  const choices = new Map<string, Choice>();
  const moved = new Map<Mark, number>();
  const uses: MarkUse[] = [];
  for (const use of usual) {
    const { kind, families, mark } = use;
    const kept = previous.get(keyOf(mark));
    // Give up a borrowed value if it is now the usual mark of a new WAN, slice or path.
    const mustLeave = kept !== undefined && reserved.has(kept);
    let value = kept === undefined || mustLeave ? mark.value : kept;
    if (byMark.length > 0) {
      const group = `${kind} ${families.join()}`;
      const choice = choices.get(group) ?? choiceFor(use, byMark, wanValuesOf(uses));
      choices.set(group, choice);
      if (!choice.isFree(value)) {
        const free = choice.isFree(mark.value) ? mark.value : choice.spare.find((one) => !held.has(one));
        value = free ?? value;
      }
    }
    held.add(value);
    if (value !== mark.value) moved.set(mark, value);
    uses.push({ ...use, mark: { ...mark, value } });
  }
  allocator.store("marks", new Map([...moved].map(([mark, value]) => [keyOf(mark), value])));
  const movedMarks = new Map([...moved].map(([mark, value]) => [mark.value, value]));
  return { claim: moved.size > 0 ? { ...claim, movedMarks } : claim, uses, problems: takenMarkProblems(rules, uses) };
}
