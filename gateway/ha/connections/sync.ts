// Keeps the standby's conntrack table like the active gateway's, so that connections live through a takeover.
import { unlessRefused } from "../../../native/errors/failure.ts";
import { problem, type Problem } from "../../../native/errors/problem.ts";
import { lookUpRoute } from "../../../native/netlink/route-lookup.ts";
import { NetlinkSocket, protocols } from "../../../native/netlink/socket.ts";
import { Feed, type Sink } from "./feed.ts";
import { Receiver } from "./receiver.ts";
import { Scope, type Followed, type RouteFinder } from "./scope.ts";
import { TiedConnections, type Finish } from "./tied.ts";

/** A scope remembers routes, which can change while the network's snapshot stays. */
const scopeLifeMs = 5000;

/** It starts as a standby. */
export class ConnectionSync {
  private readonly feeds = new Set<Feed>();
  private readonly receiver: Receiver;
  private readonly tied: TiedConnections;
  private lastScope: Scope | undefined;
  private scopeEndMs = 0;
  private routing: NetlinkSocket | undefined;

  /** `onChange` is called when `isSynced`, `isDamaged` or `problems` has changed. */
  constructor(private readonly parts: { followed(): Followed | undefined; onChange(): void }) {
    const common = { scope: () => this.scope(), onChange: () => parts.onChange() };
    this.tied = new TiedConnections(common);
    this.receiver = new Receiver({ ...common, onTied: (connections) => this.tied.hear(connections) });
  }

  /** Whether a whole table has arrived, and is in the kernel, since the link to the active gateway was made. */
  get isSynced(): boolean {
    return this.receiver.isSynced;
  }

  /** Whether something has deleted copies, such as a flush of the table. Call `forget`, and ask for a whole table again. */
  get isDamaged(): boolean {
    return this.receiver.isDamaged;
  }

  /** `copied` counts the connections that a standby has been told of. */
  get figures(): { copied: number } {
    return { copied: Math.max(this.receiver.copied, ...[...this.feeds].map(({ copied }) => copied)) };
  }

  get problems(): Problem[] {
    const troubles = new Set([
      ...this.receiver.troubles,
      ...[this.tied, ...this.feeds].flatMap(({ trouble }) => trouble ?? []),
    ]);
    return [...troubles].map((message) => problem("connections-uncopied", { object: "Kernel/conntrack" }, message));
  }

  /** Sends the whole table, and then every change. `flush` resolves when the sink has every change up to its call. */
  sendTo(sink: Sink): { flush(): Promise<void>; stop(): void } {
    const feed = new Feed(
      sink,
      () => this.scope(),
      () => this.parts.onChange(),
    );
    this.feeds.add(feed);
    return {
      flush: () => feed.flush(),
      stop: () => {
        if (this.feeds.delete(feed)) void feed.stop();
      },
    };
  }

  /** Takes a message of the partner's `sendTo`. Just after a planned handover, the new active gateway takes them too. */
  receive(message: Buffer): void {
    this.receiver.receive(message);
  }

  /** Call this when the link to the active gateway ends. The copies stay. */
  forget(): void {
    this.receiver.forget();
  }

  /** Call this on becoming active, before the addresses are announced. With `finish`, the partner still lives. */
  takeOver(finish?: Finish): void {
    this.tied.takeOver(this.receiver.becomeActive(), finish);
  }

  /** Call this if the partner goes after `takeOver` with `finish`. The connections that it still served are reset. */
  endFinishing(): void {
    this.tied.endFinishing();
  }

  /**
   * Call this on becoming standby. Resolves when the connections that are tied to this gateway's own addresses have
   * ended. Those that remain after `forMs` are reset.
   */
  release(forMs: number): Promise<void> {
    this.receiver.becomeStandby();
    return this.tied.release(forMs);
  }

  async stop(): Promise<void> {
    const feeds = [...this.feeds];
    this.feeds.clear();
    await Promise.all([this.receiver.stop(), this.tied.stop(), ...feeds.map((feed) => feed.stop())]);
    this.routing?.close();
  }

  private scope(): Scope | undefined {
    const now = this.parts.followed();
    const last = this.lastScope?.followed;
    const isSame = now?.network === last?.network && now?.roles === last?.roles && now?.claim === last?.claim;
    if (now && (!isSame || performance.now() > this.scopeEndMs)) {
      this.lastScope = new Scope(now, this.findRoute);
      this.scopeEndMs = performance.now() + scopeLifeMs;
    }
    return this.lastScope;
  }

  private readonly findRoute: RouteFinder = (destination, mark, network) => {
    const socket = (this.routing ??= new NetlinkSocket(protocols.route));
    const answer = unlessRefused(() => lookUpRoute(socket, network, { destination, mark }));
    return answer?.type === "unicast" ? answer.device : undefined;
  };
}
