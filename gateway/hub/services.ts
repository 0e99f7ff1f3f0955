// A server with no WAN is reached through a Service. The API server picks its node ports, and the tunnels listen on those.
import { createHash } from "node:crypto";
import { parseAddress, type Address } from "../../native/values/address.ts";
import { isMapping } from "../../native/values/conform.ts";
import { problem, type Problem } from "../../native/values/problem.ts";
import { dig, digList, digText, pathOf, type KubeObject } from "../kube/objects.ts";
import type { Publisher } from "../kube/publisher.ts";
import { localKinds, ownerLabel, type LocalCluster } from "../sources/local-cluster.ts";
import type { Snapshot } from "./snapshot.ts";

const sliceOwnerLabel = "slicegate/slice";
/** These differ between a pod and its replacement. */
const passingLabels = ["pod-template-hash", "controller-revision-hash", "pod-template-generation"];
const placeholderPorts = [11194, 11195];

export interface ServiceEnds {
  ports: number[];
  loadBalancerIps: Address[];
}

function serviceName(gateway: string): string {
  const name = `slicegate-${gateway}`;
  return /^[a-z\d-]{1,63}$/.test(name)
    ? name
    : `slicegate-${createHash("sha256").update(gateway).digest("hex").slice(0, 20)}`;
}

/** One round of keeping the Services. */
export class Services {
  readonly problems: Problem[] = [];
  private readonly wanted = new Set<string>();

  constructor(
    private readonly snapshot: Snapshot,
    private readonly local: LocalCluster,
    private readonly publisher: Publisher,
  ) {}

  /** Keeps the gateway's Service as it is. */
  leave(gateway: KubeObject): void {
    this.wanted.add(serviceName(gateway.metadata.name));
  }

  /** Undefined until the Service is there. `given` are the server's ports, if it has any yet; `grows` asks for one more. */
  keep(gateway: KubeObject, given: number[], grows: boolean): ServiceEnds | undefined {
    const { api } = this.local.collections;
    const name = serviceName(gateway.metadata.name);
    const services = this.local.collections.get("core/services");
    const service = services?.items.get(`${this.local.namespace}/${name}`);
    const selector = Object.fromEntries(
      [...this.snapshot.inputs.podLabels].filter(([key]) => !passingLabels.includes(key)),
    );
    this.wanted.add(name);
    if (Object.keys(selector).length === 0) {
      const message =
        "With no WAN it needs a Service, which needs the pod's labels. Add metadata.labels to the downwardAPI volume, as the file labels.";
      this.problems.push(
        problem(
          "service-impossible",
          { object: `WorkerSliceGateway/${gateway.metadata.name}`, namespace: gateway.metadata.namespace },
          message,
        ),
      );
      return undefined;
    }
    if (!services?.isSynced) return undefined;

    const allotted = digList(service?.spec, "ports").map((port) => Number(dig(port, "nodePort")));
    const added = grows ? allotted.filter((port) => !given.includes(port)).slice(0, 1) : [];
    const ports = given.length > 0 ? [...given, ...added] : allotted;
    const placeholders =
      ports.length === 0 ? placeholderPorts : placeholderPorts.slice(0, Number(grows) - added.length);
    const protocol = digText(gateway.spec, "gatewayProtocol") ?? "UDP";
    const spec = {
      type: digText(gateway.spec, "gatewayConnectivityType") ?? "NodePort",
      selector,
      ports: [...ports, ...placeholders].map((port, id) => ({
        name: `path-${id}`,
        protocol,
        port,
        targetPort: port,
        nodePort: ports[id],
      })),
    };
    if (!service) {
      const labels = {
        [ownerLabel]: this.snapshot.site.cluster,
        [sliceOwnerLabel]: digText(gateway.spec, "sliceName"),
      };
      this.publisher.send(api, "POST", pathOf(localKinds.service, this.local.namespace), `Service/${name}`, {
        apiVersion: "v1",
        kind: "Service",
        metadata: { name, labels },
        spec,
      });
      return undefined;
    }
    // A merge patch would keep a label that the pod no longer has, and the Service would select nothing.
    const held = dig(service.spec, "selector");
    const dropped = Object.fromEntries(Object.keys(isMapping(held) ? held : {}).map((key) => [key, null]));
    this.publisher.patch(api, localKinds.service, service, "", {
      spec: { ...spec, selector: { ...dropped, ...selector } },
    });
    const ingress = digList(service.status, "loadBalancer", "ingress");
    return { ports, loadBalancerIps: ingress.flatMap((entry) => parseAddress(digText(entry, "ip") ?? "") ?? []) };
  }

  /** Leaves the gateway's Service, if it has one, as it is. */
  spare(gateway: KubeObject): void {
    this.wanted.add(serviceName(gateway.metadata.name));
  }

  /** Call this only when the hub has said which gateways there are. Other pods' slices are theirs to tidy. */
  removeOthers(): void {
    const { onlySlices } = this.snapshot.inputs.settings;
    for (const { metadata } of this.local.objects("core/services")) {
      if (this.wanted.has(metadata.name) || onlySlices?.includes(metadata.labels?.[sliceOwnerLabel] ?? "") === false)
        continue;
      this.publisher.send(
        this.local.collections.api,
        "DELETE",
        pathOf(localKinds.service, metadata.namespace, metadata.name),
        `Service/${metadata.name}`,
      );
    }
  }
}
