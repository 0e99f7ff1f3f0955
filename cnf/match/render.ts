import { families, familyOf, outermost, type Family } from "../../native/net/address.ts";
import type { NamedSet } from "../../native/nftables/ruleset.ts";
import {
  device,
  devices,
  digestOf,
  except,
  hex,
  ip,
  isFamily,
  macAddress,
  markBits,
  nft,
  rules,
  sequence,
  setOf,
  type Nft,
} from "../../native/nftables/syntax.ts";
import {
  protocolNumbers,
  type AddressClause,
  type AddressSet,
  type AddressTerm,
  type MarkTest,
  type Match,
  type PortList,
} from "./match.ts";

/** Alternatives: a rule is made for each. None means that nothing can match. */
type Choices = Nft[];
const always: Choices = [nft``];

function product(parts: readonly Choices[]): Choices {
  return parts.reduce((heads, tails) => heads.flatMap((head) => tails.map((tail) => sequence([head, tail]))), always);
}

function renderClause(selector: Nft, clause: AddressClause, family: Family): Choices {
  const own = clause.filter(({ address }) => familyOf(address) === family);
  const one = (term: AddressTerm): Nft => {
    const operator = term.negated ? nft`!=` : nft`==`;
    const prefix = term.prefix;
    return prefix
      ? nft`${selector} ${operator} ${prefix}`
      : nft`${selector} & ${term.mask} ${operator} ${term.address}`;
  };
  const plain = own.filter(({ negated }) => !negated);
  const prefixes = outermost(plain.flatMap((term) => term.prefix ?? []));
  const any = [
    ...(prefixes.length > 0 ? [nft`${selector} ${setOf(prefixes)}`] : []),
    ...plain.filter((term) => !term.prefix).map(one),
  ];
  const none = own.filter(({ negated }) => negated).map((term) => [one(term)]);
  return product([clause.every(({ negated }) => negated) ? always : any, ...none]);
}

function renderPorts(selector: Nft, ports: PortList | undefined): Nft {
  if (!ports) return nft``;
  const members = ports.ranges.map(([first, last]) => (first === last ? nft`${first}` : nft`${first}-${last}`));
  return nft`${selector} ${ports.negated ? nft`!= ` : nft``}${setOf(members)}`;
}

/** Named for its content, so that an edit makes a new set in the same transaction that starts to use it. */
export function namedSets({ prefixes }: AddressSet): (NamedSet & { family: Family })[] {
  return families.flatMap((family) => {
    const own = prefixes.filter((prefix) => familyOf(prefix) === family);
    if (own.length === 0) return [];
    const declaration = nft`type ipv${family}_addr; flags interval; elements = ${setOf(own)};`;
    return [{ family, name: nft`addresses_${digestOf(declaration)}`, declaration }];
  });
}

function familyParts(match: Match, family: Family): Choices[] {
  const { sources = [], destinations = [], destinationSet, icmp } = match;
  const header = family === 4 ? nft`icmp` : nft`icmpv6`;
  const sets = destinationSet && namedSets(destinationSet).filter((set) => set.family === family);
  const kinds = icmp?.filter((kind) => kind.family === family);
  return [
    [isFamily(family)],
    ...sources.map((clause) => renderClause(nft`${ip(family)} saddr`, clause, family)),
    ...destinations.map((clause) =>
      renderClause(nft`${match.asSent ? nft`ct original ` : nft``}${ip(family)} daddr`, clause, family),
    ),
    sets?.map(({ name }) => nft`${ip(family)} daddr @${name}`) ?? always,
    kinds?.map(
      ({ type, code }) => nft`${header} type ${type} ${code === undefined ? nft`` : nft`${header} code ${code}`}`,
    ) ?? always,
  ];
}

/** People write `icmp` for both families. */
export function withIcmpv6(protocols: readonly number[]): readonly number[] {
  return protocols.includes(protocolNumbers.icmp) ? [...protocols, protocolNumbers.icmpv6] : protocols;
}

function renderMark(register: "meta" | "ct", { value, mask, negated }: MarkTest): Nft {
  return nft`${markBits(register, mask)} ${negated ? nft`!=` : nft`==`} ${hex(value)}`;
}

function commonParts(match: Match): Nft {
  const { from, notFrom = [], to, notTo = [], protocols = [], sourceMac, mark, connectionMark, connection } = match;
  const states = {
    established: nft`ct state established,related`,
    invalid: nft`ct state invalid`,
    translated: nft`ct status dnat`,
  };
  const parts = [
    connection && connection !== "original" && states[connection],
    from && nft`iifname ${devices(from)}`,
    except(nft`iifname`, notFrom.map(device)),
    to && nft`oifname ${devices(to)}`,
    except(nft`oifname`, notTo.map(device)),
    sourceMac !== undefined && nft`ether saddr ${macAddress(sourceMac)}`,
    mark && renderMark("meta", mark),
    connectionMark && renderMark("ct", connectionMark),
    match.fromHost && nft`fib saddr type local`,
    match.toHost && nft`fib daddr type local`,
    protocols.length > 0 && !match.icmp && nft`meta l4proto ${setOf(withIcmpv6(protocols))}`,
    renderPorts(nft`th sport`, match.sourcePorts),
    renderPorts(match.asSent ? nft`ct original proto-dst` : nft`th dport`, match.destinationPorts),
  ];
  return sequence(parts.filter((part) => part !== undefined && part !== false));
}

function conditionsOf(match: Match): Choices {
  const { family, sources = [], destinations = [], destinationSet, icmp } = match;
  const byFamily = family ?? destinationSet ?? icmp ?? [...sources, ...destinations].flat()[0];
  const heads = byFamily
    ? families.filter((one) => one === (family ?? one)).flatMap((one) => product(familyParts(match, one)))
    : always;
  // A packet that is not tracked has no direction.
  const directions =
    match.connection === "original" ? [nft`ct direction original`, nft`ct state invalid,untracked`] : always;
  return rules(...product([heads, directions, [commonParts(match)]]));
}

/** The rules that run `statement` on just what the match matches. */
export function renderMatch(match: Match, statement: Nft): Nft[] {
  return rules(...conditionsOf(match).map((condition) => sequence([condition, statement])));
}
