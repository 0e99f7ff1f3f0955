// Reads from OpenWrt's `network` package what mwan3 asks netifd for: each logical interface's device and gateway.
import type * as z from "zod";
import type { Problem } from "../../native/errors/problem.ts";
import { familyOf, parseAddress, type Address, type Family } from "../../native/net/address.ts";
import { isTunnelDeviceName, loopback, parseDeviceName, type DeviceName } from "../../native/net/device-name.ts";
import { salvage } from "../../native/parsing/decode.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { LogicalInterface } from "../intent.ts";
import * as schemas from "./schemas.ts";
import { originOf, valuesOf } from "./section.ts";
import type { UciSection } from "./syntax.ts";

type Placement = Omit<LogicalInterface, "isDisabled" | "lowerDevices">;
type Fields = z.infer<typeof schemas.networkInterface>;

/** These protocols make a device of their own, named for the interface. Their `device` is only what they run over. */
const devicePrefixes = new Map<string, string>([
  ..."ppp pppoe pppoa pptp l2tp sstp 3g 6in4 6to4 6rd map ipip vti vti6 tayga"
    .split(" ")
    .map((proto) => [proto, `${proto}-`] as const),
  ..."wireguard amneziawg xfrm vxlan vxlan6 batadv yggdrasil".split(" ").map((proto) => [proto, ""] as const),
  ...Object.entries({
    pppossh: "ppp-",
    dslite: "ds-",
    "464xlat": "464-",
    gre: "gre4-",
    gretap: "gre4t-",
    grev6: "gre6-",
    grev6tap: "gre6t-",
    bonding: "bond-",
    openconnect: "vpn-",
    openfortivpn: "vpn-",
    vpnc: "vpn-",
  }),
]);
/** Their `device` is the modem's control port. The kernel names the network device. */
const modemProtocols = ["qmi", "mbim", "ncm", "directip", "modemmanager"];
const longestDeviceName = 15;
/** Longer chains of aliases are taken for circles. */
const mostAliases = 8;

export class NetworkPackage {
  private readonly interfaces = new Map<string, { section: UciSection; fields: Fields }>();
  /** By `bridge.alias`, the names that `bridge-vlan` sections give to VLANs. */
  private readonly vlans = new Map<string, string>();
  /** By interface. */
  private readonly defaultRoutes = new Map<string, UciSection[]>();
  private readonly modems: number;

  constructor(
    sections: readonly UciSection[],
    private readonly file: string,
  ) {
    for (const section of sections) if (section.packageName === "network") this.add(section);
    this.modems = [...this.interfaces.values()].filter(({ fields }) => modemProtocols.includes(fields.proto)).length;
  }

  get logicalInterfaces(): Map<string, LogicalInterface> {
    return new Map(
      [...this.interfaces].map(([name, { fields }]) => {
        const placement = this.deviceOf(name);
        const lowerDevices = this.lowerDevicesOf(placement.owner).filter((lower) => lower !== placement.device);
        return [name, { ...placement, lowerDevices, isDisabled: fields.disabled }];
      }),
    );
  }

  /** As in mwan3, `wan_6` stands for `wan` in IPv6 if there is one. Protocols make such an interface on their own device. */
  interfaceFor(name: string, family: Family): string | undefined {
    return [`${name}_${family}`, name, name.replace(/_[46]$/, "")].find((one) => this.interfaces.has(one));
  }

  /** Of the interface's default route. */
  metricOf(name: string): number | undefined {
    return this.interfaces.get(name)?.fields.metric;
  }

  /**
   * The gateway of a static interface, else that of a default route in a `route` section. Last comes a gateway that
   * netifd would make no route for, as under `proto none`: on this host, other tools may set the device up.
   */
  gatewayOf(name: string, family: Family): { nextHop?: Address; problems: Problem[] } {
    const own = this.interfaces.get(name);
    const isFixed = own !== undefined && ["static", "none"].includes(own.fields.proto);
    const written = isFixed ? [{ section: own.section, key: family === 4 ? "gateway" : "ip6gw" }] : [];
    const makesRoute = own?.fields.proto === "static" && own.fields.defaultroute;
    const places = [
      ...(makesRoute ? written : []),
      ...(this.defaultRoutes.get(name) ?? [])
        .filter(({ type }) => type === (family === 4 ? "route" : "route6"))
        .map((section) => ({ section, key: "gateway" })),
      ...written,
    ];
    for (const { section, key } of places) {
      const text = section.options.get(key)?.at(-1)?.text.trim();
      if (text === undefined || text === "0.0.0.0" || text === "::") continue;
      const nextHop = parseAddress(text);
      if (nextHop && familyOf(nextHop) === family) return { nextHop, problems: [] };
      const message = `expected an IPv${family} address. It is not used.`;
      return { problems: [problemAt("value-invalid", originOf(section, this.file), [key], message)] };
    }
    return { problems: [] };
  }

  private add(section: UciSection): void {
    const { type, name } = section;
    const read = <Value>(schema: z.ZodType<Value>): Value | undefined =>
      salvage(schema, valuesOf(section), originOf(section, this.file));
    if (type === "interface" || type === "alias") {
      const fields = read(schemas.networkInterface);
      if (fields) this.interfaces.set(name, { section, fields });
    } else if (type === "bridge-vlan") {
      const { device, vlan, alias = [] } = read(schemas.bridgeVlan) ?? {};
      if (device && vlan) for (const one of alias) this.vlans.set(`${device}.${one}`, `${device}.${vlan}`);
    } else if (type === "route" || type === "route6") {
      const route = read(schemas.networkRoute);
      if (!route?.interface || !isMainDefault(route)) return;
      const known = this.defaultRoutes.get(route.interface) ?? [];
      known.push(section);
      this.defaultRoutes.set(route.interface, known);
    }
  }

  /** The device that has the interface's addresses, which netifd calls `l3_device`. */
  private deviceOf(name: string, depth: number = 0): Placement {
    const { section, fields } = this.interfaces.get(name) ?? {};
    if (!section || !fields) return { owner: name };
    const place = `${this.file}:${section.line}`;
    const named = (text: string): Placement => {
      const device = parseDeviceName(text);
      if (device && device !== loopback && !isTunnelDeviceName(device)) return { owner: name, device };
      return { owner: name, doubt: `"${text.slice(0, 40)}" at ${place} is not one device that can be used` };
    };
    const { proto, device, ifname = [], pppname } = fields;
    const prefix = devicePrefixes.get(proto);
    if (prefix !== undefined) return named((pppname ?? prefix + name).slice(0, longestDeviceName));
    if (modemProtocols.includes(proto)) {
      const given = [device, ...ifname].find((one) => one !== undefined && parseDeviceName(one));
      if (given) return named(given);
      const number = this.modems > 1 ? /cdc-wdm(\d+)$/.exec(device ?? "")?.[1] : "0";
      const doubt = `the ${proto} modem at ${place} has no network device in the file`;
      return {
        owner: name,
        doubt,
        ...(number && { guess: named(`wwan${number}`).device, isSoleModem: this.modems === 1 }),
      };
    }
    // netifd bridges the ports in `ifname`. With a `device` it takes that one, whatever the type.
    if (fields.type === "bridge" && !device) return named(`br-${name}`.slice(0, longestDeviceName));
    const written = section.type === "alias" ? `@${fields.interface ?? ""}` : (device ?? ifname.join(" "));
    if (written === "") return { owner: name };
    const [, parent, vlan = ""] = /^@(\w+)(\..+)?$/.exec(written) ?? [];
    if (parent === undefined) return named(this.vlans.get(written) ?? written);
    if (depth >= mostAliases) return { owner: name, doubt: `the alias at ${place} leads in a circle` };
    const target = this.deviceOf(this.interfaces.has(parent) ? parent : parent.replace(/_[46]$/, ""), depth + 1);
    if (vlan === "") return target;
    const lower = target.device && target.device + vlan;
    return lower ? named(this.vlans.get(lower) ?? lower) : { owner: name, doubt: target.doubt };
  }

  /** The devices that a section names: what a session such as PPPoE runs over, or a bridge's ports. */
  private lowerDevicesOf(name: string): DeviceName[] {
    const { device, ifname = [] } = this.interfaces.get(name)?.fields ?? {};
    return (device === undefined ? ifname : [device])
      .flatMap((text) => text.split(/\s+/))
      .flatMap((text) => (text.startsWith("@") ? this.deviceOf(text.slice(1)).device : parseDeviceName(text)) ?? []);
  }

  /** A section that is written as a bridge, and is none. */
  bridgeProblems(name: string): Problem[] {
    const { section, fields } = this.interfaces.get(name) ?? {};
    const device = fields?.type === "bridge" && !devicePrefixes.has(fields.proto) ? fields.device : undefined;
    if (!section || device === undefined || device.startsWith("br-")) return [];
    const message = `as in netifd, it has no effect beside device, so the interface is not on br-${name}. Give the bridge's name as device.`;
    return [problemAt("option-unsupported", originOf(section, this.file), ["type"], message)];
  }
}

function isMainDefault({ target = "", netmask, table, disabled }: z.infer<typeof schemas.networkRoute>): boolean {
  const isEverything = /^(0\.0\.0\.0|::0?)\/0$/.test(target) || (target === "0.0.0.0" && netmask === "0.0.0.0");
  return isEverything && !disabled && ["main", "254"].includes(table);
}
