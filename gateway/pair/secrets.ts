// Which pairs keep their keys, and the Secrets that each site then has.
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digText } from "../../native/parsing/dig.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { pairIdOf, type Profile, type Role } from "../credentials/profile.ts";
import { revocationAnnotation, revocationMarkOf } from "../credentials/revocation.ts";
import { gatewayTypes, readCredentials } from "../slices/tunnel-kinds.ts";
import { makePairKeys, type PairKeys } from "./certificates.ts";
import { gatewayName, gatewayTypeOf, type Layout, type SitePair } from "./layout.ts";
import { endsAt, secretOf } from "./resources.ts";
import type { HeldFiles } from "./site-files.ts";
import { makeWireGuardKeys, type WireGuardKeys } from "./wireguard-keys.ts";

const roles = ["Server", "Client"] as const;

function siteOf({ server, client }: SitePair, role: Role): string {
  return role === "Server" ? server : client;
}

function protocolOf({ body }: Resource): string | undefined {
  const encoded = Buffer.from(digText(body, "data", "ovpnConfigFile") ?? "", "base64").toString();
  return /^proto (udp|tcp)/m.exec(digText(body, "stringData", "ovpnConfigFile") ?? encoded)?.[1];
}

function withMetadata(body: unknown, namespace: string, mark: string | undefined): object {
  const fieldsOf = (value: unknown): object => (isMapping(value) ? value : {});
  const annotations = { ...fieldsOf(dig(body, "metadata", "annotations")), [revocationAnnotation]: mark };
  const metadata = { ...fieldsOf(dig(body, "metadata")), namespace, ...(mark === undefined ? {} : { annotations }) };
  return { ...fieldsOf(body), metadata };
}

/** The Secrets of a layout's pairs: those that the sites' files hold, and new ones in place of some. */
export class FleetSecrets {
  private readonly made = new Map<SitePair, PairKeys | WireGuardKeys>();

  /** `revoked` holds the pairs whose mark is new in this run. */
  constructor(
    private readonly layout: Layout,
    private readonly files: HeldFiles,
    private readonly revoked: ReadonlySet<SitePair>,
  ) {}

  /**
   * Whether the pair can keep its keys: each end's Secret is there and sound, and the two belong together. An end at
   * one of the `away` sites is not looked at.
   */
  canKeep(pair: SitePair, away: ReadonlySet<string>): boolean {
    const pairIds = roles
      .filter((role) => !away.has(siteOf(pair, role)))
      .map((role) => {
        const secret = this.held(pair, role);
        const profile = secret && this.fittingProfile(secret, role);
        if (!profile) return NaN;
        // A Secret from before the mark, as out of a backup, holds the keys that were revoked.
        return (revocationMarkOf(secret.body) ?? "") < (pair.revokedAt ?? "") ? NaN : pairIdOf(profile);
      });
    return pairIds.every((id) => id === pairIds[0]);
  }

  /** Returns the site, if any, whose file is damaged or has a Secret for the pair that cannot be used. */
  unreadableAt(pair: SitePair): string | undefined {
    const role = roles.find((one) => {
      const secret = this.held(pair, one);
      if (!secret) return this.files.get(siteOf(pair, one))?.secrets?.isDamaged;
      return gatewayTypes.every((type) => !readCredentials(secret, type, one).value);
    });
    return role && siteOf(pair, role);
  }

  async renew(pairs: readonly SitePair[]): Promise<void> {
    const { days, type } = this.layout;
    const make = async (pair: SitePair): Promise<PairKeys | WireGuardKeys> =>
      type === "wireguard"
        ? makeWireGuardKeys()
        : makePairKeys(this.nameOf(pair, "Server"), this.nameOf(pair, "Client"), days);
    const queue = [...pairs];
    const work = async (): Promise<void> => {
      for (let pair = queue.pop(); pair; pair = queue.pop()) this.made.set(pair, await make(pair));
    };
    // Two pairs at a time keep Node's four worker threads busy.
    await Promise.all([work(), work()]);
  }

  /**
   * Returns all that a site's file of Secrets holds, with the objects that its user has added. Each of its pairs must
   * have been renewed, or be one that can be kept.
   */
  of(site: string): unknown[] {
    const { layout } = this;
    const isOurs = ({ kind, name }: Resource): boolean =>
      kind === "Secret" && name.startsWith(`${layout.slice}-${site}-`);
    const others = this.files.get(site)?.secrets?.resources.filter((held) => held.kind !== "" && !isOurs(held)) ?? [];
    const ours = endsAt(layout, site).map(({ pair, role }) => {
      const keys = this.made.get(pair);
      const held = this.held(pair, role)?.body;
      if (!keys) return withMetadata(held, layout.namespace, undefined);
      // New keys carry the latest mark on, so that a site that missed the revoking Secret still revokes. That may be
      // one that was put on the Secret by hand.
      const marks = [pair.revokedAt, this.revoked.has(pair) ? undefined : revocationMarkOf(held)];
      const mark = marks
        .filter((one) => one !== undefined)
        .sort()
        .at(-1);
      return withMetadata(secretOf(layout, pair, role, keys), layout.namespace, mark);
    });
    return [...ours, ...others.map(({ body }) => body)];
  }

  /** Undefined unless the Secret is sound, and made for this end and the layout's type and protocol. */
  private fittingProfile(secret: Resource, role: Role): Profile | undefined {
    const profile = readCredentials(secret, gatewayTypeOf(this.layout), role).value;
    if (profile?.type !== "OpenVPN") return profile;
    return profile.commonName === secret.name && protocolOf(secret) === this.layout.protocol ? profile : undefined;
  }

  private nameOf(pair: SitePair, role: Role): string {
    return gatewayName(this.layout.slice, siteOf(pair, role), role === "Server" ? pair.client : pair.server);
  }

  private held(pair: SitePair, role: Role): Resource | undefined {
    const name = this.nameOf(pair, role);
    return this.files.get(siteOf(pair, role))?.secrets?.resources.find((secret) => secret.name === name);
  }
}
