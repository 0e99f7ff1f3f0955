// A site with IPsec resources, resolved and planned with no kernel.
import { matches } from "../../cnf/match/evaluate.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { siteCodec } from "../../gateway/store/site.ts";
import { describeRoute } from "../../native/net/routing.ts";
import { networkWith, siteFrom } from "./offline.ts";

export const devices = { net1: ["192.0.2.2/29"], net3: ["192.168.11.1/24"], docker0: ["172.17.0.1/16"] };
const config = "{ wans: { net1: { nextHop: 192.0.2.1, track: { targets: [172.20.0.99] } } }, lans: [net3] }";
export const subnets = { local_subnet: "192.168.11.0/24", remote_subnet: "172.20.0.0/16" };
export const everything = { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0" };
export const base64 = (text) => Buffer.from(text).toString("base64");
export const secret = (data) => ({ apiVersion: "v1", kind: "Secret", metadata: { name: "keys" }, data });
export const fromSecret = { annotations: { "slicegate/secret": "keys" } };

export function resolve(t, resources, { esp = "kernel", live = {}, more = {}, ...rest } = {}) {
  const network = networkWith({ ...devices, ...more });
  const ipsec = { esp, tunnels: new Map(Object.entries(live)) };
  const site = siteFrom(t, { config, resources, network, ipsec, ...rest });
  return { ...site, told: site.problems.map(({ code, message }) => `${code} ${message}`) };
}

export const stored = ({ memory }) => siteCodec.schema.parse(JSON.parse(JSON.stringify(siteCodec.serialise(memory))));

export function routesOf(site) {
  const { network } = site.inventory;
  return planSite(site, network, healthOf(undefined, network)).state.routes.map(describeRoute);
}

/** The first rule of a list that matches a new TCP connection, which is written "DEVICE SOURCE > DEVICE DESTINATION". */
export function ruleFor({ firewall }, list, way, more = {}) {
  const [from, source, , to, destination] = way.split(" ").map((word) => (word === "-" ? undefined : word));
  const packet = {
    from,
    source,
    to,
    destination,
    protocol: 6,
    destinationPort: 80,
    mark: 0,
    connectionMark: 0,
    ...more,
  };
  return firewall[list].find(({ match }) => matches(match, packet));
}
export const verdict = (...question) => ruleFor(...question)?.verdict ?? "accept";
