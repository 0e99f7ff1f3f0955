// A server with no WAN is reached through a Service. The API server picks its node ports, and the tunnels listen on those.
import { createHash } from "node:crypto";
import { parseTarget } from "../../cnf/tracking/targets.ts";
import { problem } from "../../native/errors/problem.ts";
import { digList, digText, dig } from "../../native/parsing/dig.ts";
import type { KubeObject } from "../kube/objects.ts";
import { ownerLabel, type LocalCluster } from "./local-cluster.ts";
import { sliceOwnerLabel, type PodServices } from "./pod-service.ts";
import { annotationsFor, type ServiceOptions } from "./service-options.ts";

const placeholderPorts = [11194, 11195];

export interface ServiceEndpoints {
  ports: number[];
  /** Addresses or host names. */
  loadBalancers: string[];
}

function serviceName(gateway: string): string {
  const name = `slicegate-${gateway}`;
  return /^[a-z\d-]{1,63}$/.test(name)
    ? name
    : `slicegate-${createHash("sha256").update(gateway).digest("hex").slice(0, 20)}`;
}

/** Creates, updates and deletes the Services of server gateways. An instance serves one reporting round. */
export class GatewayServices {
  private readonly wanted = new Set<string>();

  constructor(
    private readonly cluster: string,
    private readonly local: LocalCluster,
    readonly writer: PodServices,
    private readonly options: ServiceOptions,
  ) {}

  /** Leaves the gateway's Service, if it has one, as it is. */
  leave(gateway: KubeObject): void {
    this.wanted.add(serviceName(gateway.metadata.name));
  }

  /**
   * Creates or updates the gateway's Service. Returns its ports and load balancers, or undefined until it exists.
   * `publishedPorts` are the ports that the server already has, if any. `addsPort` asks for one more node port.
   */
  keep(gateway: KubeObject, publishedPorts: number[], addsPort: boolean): ServiceEndpoints | undefined {
    const name = serviceName(gateway.metadata.name);
    const services = this.local.collections.get("core/services");
    const service = services?.items.get(`${this.local.namespace}/${name}`);
    this.wanted.add(name);
    const subject = { object: `WorkerSliceGateway/${gateway.metadata.name}`, namespace: gateway.metadata.namespace };
    if (!this.writer.canSelectPod(subject, "With no WAN it") || !services?.isSynced) return undefined;

    const allocated = digList(service?.spec, "ports").map((port) => Number(dig(port, "nodePort")));
    const added = addsPort ? allocated.filter((port) => !publishedPorts.includes(port)).slice(0, 1) : [];
    const ports = publishedPorts.length > 0 ? [...publishedPorts, ...added] : allocated;
    const missingPorts = ports.length === 0 ? placeholderPorts.length : Number(addsPort) - added.length;
    const placeholders = placeholderPorts.slice(0, missingPorts);
    const protocol = digText(gateway.spec, "gatewayProtocol") ?? "UDP";
    const type = digText(gateway.spec, "gatewayConnectivityType") ?? "NodePort";
    const isBalanced = type === "LoadBalancer";
    const needsAws = isBalanced && protocol === "UDP" && this.local.isOnAws;
    const spec = {
      type,
      loadBalancerClass: isBalanced ? this.classFor(service) : undefined,
      ports: [...ports, ...placeholders].map((port, id) => ({
        name: `path-${id}`,
        protocol,
        port,
        targetPort: port,
        nodePort: ports[id],
      })),
    };
    const labels = { [ownerLabel]: this.cluster, [sliceOwnerLabel]: digText(gateway.spec, "sliceName") };
    // Wait until the nodes are listed: they show which cloud this is, and so which annotations are needed.
    if (needsAws !== undefined)
      this.writer.put(name, { labels, annotations: annotationsFor(this.options, needsAws, service) }, spec, service);
    const ingress = digList(service?.status, "loadBalancer", "ingress");
    const loadBalancers = ingress.flatMap(
      (entry) => parseTarget(digText(entry, "ip") ?? digText(entry, "hostname") ?? "") ?? [],
    );
    return service && { ports, loadBalancers };
  }

  /**
   * The `loadBalancerClass` to write, or undefined if the load balancer exists. Its class cannot change, and a new one
   * would get another address, so a mismatch is only reported.
   */
  private classFor(service: KubeObject | undefined): string | undefined {
    const wanted = this.options.loadBalancerClass;
    if (!service || dig(service.spec, "type") !== "LoadBalancer") return wanted;
    const { name, namespace = "" } = service.metadata;
    const message = `The Service ${name} was made without the class ${wanted ?? ""}, and cannot be given it. To have it made again, at a new address, run: kubectl delete service -n ${namespace} ${name}`;
    if (wanted !== undefined && wanted !== digText(service.spec, "loadBalancerClass"))
      this.writer.problems.push(
        problem("service-impossible", { object: `Service/${name}`, namespace }, message, "warning"),
      );
    return undefined;
  }

  /** Deletes the Services that this round did not ask for. Call it only after the hub's gateways have been listed. */
  removeOthers(): void {
    this.writer.removeAllBut(this.wanted, this.local.objects("core/services"));
  }
}
