// What a gateway asks its neighbours by ARP: whether it still has a network, and whether a shared address is in use.
import { familyOf, hostOf, type Address } from "../../native/net/address.ts";
import { Questioning, type HaNetwork } from "./fitness.ts";
import type { MemberReport } from "./model.ts";

/** Sends an ARP probe, which has no sender's address. Only an answer to the latest for that address is reported. */
export type AskNeighbour = (network: HaNetwork, address: Address, onAnswer: () => void) => void;

interface Question {
  network: HaNetwork;
  addresses: Address[];
  questioning: Questioning;
}

export class Neighbours {
  /** By device. */
  private witnesses = new Map<string, Question>();
  /** By address. */
  private owners = new Map<string, Question>();

  constructor(private readonly ask: AskNeighbour) {}

  /** A shared address that another host answers for. */
  get taken(): MemberReport["taken"] {
    const { network, addresses: [address] = [] } =
      [...this.owners.values()].find(({ questioning }) => questioning.hasAnswer) ?? {};
    return network && address && { device: network.name, address };
  }

  isSilent({ name }: HaNetwork): boolean {
    return this.witnesses.get(name)?.questioning.hasFailed ?? false;
  }

  /**
   * Asks the witnesses of the `doubted` networks, and for the shared addresses of the `unclaimed` ones. Of those only the
   * LANs count, as a provider's router may answer for any address.
   */
  tick(doubted: readonly HaNetwork[], unclaimed: readonly HaNetwork[]): void {
    const isAskable = ({ mac, carrier, isMetered }: HaNetwork): boolean => mac !== "" && carrier && !isMetered;
    const witnessed = doubted.filter((network) => isAskable(network) && network.witnesses.length > 0);
    const shared = unclaimed
      .filter((network) => isAskable(network) && network.role === "lan")
      .flatMap((network) =>
        network.shared.flatMap(({ prefix }) => (familyOf(prefix) === 4 ? { network, address: hostOf(prefix) } : [])),
      );
    this.witnesses = new Map(
      witnessed.map((network) => [network.name, this.go(this.witnesses.get(network.name), network, network.witnesses)]),
    );
    this.owners = new Map(
      shared.map(({ network, address }) => [address, this.go(this.owners.get(address), network, [address])]),
    );
  }

  private go(former: Question | undefined, network: HaNetwork, addresses: Address[]): Question {
    const questioning = former?.questioning ?? new Questioning();
    if (questioning.tick()) for (const address of addresses) this.ask(network, address, () => questioning.answer());
    return { network, addresses, questioning };
  }
}
