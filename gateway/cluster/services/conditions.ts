// The status of a ServiceExport of either API.
import { dig, digList, digText } from "../../../native/parsing/dig.ts";
import { timestamp, type KubeObject } from "../../kube/objects.ts";
import { zones, type Service } from "../../services/model.ts";
import { hostLabel, type HubPort } from "../../services/offer.ts";
import type { Reading } from "./exports.ts";

/** It starts each message, and so tells our conditions from those of another implementation of the API. */
const signature = "slicegate: ";

export interface Condition {
  type: string;
  holds: boolean;
  reason: string;
  message: string;
}

/** Returns conditions as an object's status has them. Each keeps its time while its status stays. */
export function stamped(object: KubeObject, conditions: readonly Condition[], nowMs: number): object[] {
  return conditions.map(({ type, holds, reason, message }) => {
    const status = holds ? "True" : "False";
    const former = digList(object.status, "conditions").find(
      (one) => dig(one, "type") === type && dig(one, "status") === status,
    );
    const lastTransitionTime = digText(former, "lastTransitionTime") ?? timestamp(nowMs);
    return {
      type,
      status,
      reason,
      message: signature + message,
      lastTransitionTime,
      observedGeneration: object.metadata.generation,
    };
  });
}

/** Whether another program has reported on this export. */
export function isAnothers({ status }: KubeObject): boolean {
  return digList(status, "conditions").some((one) => !digText(one, "message")?.startsWith(signature));
}

function readiness({ exported }: Reading, service: Service | undefined): Condition {
  const type = "Ready";
  const { placement } = service ?? {};
  if (!exported) return { type, holds: false, reason: "Failed", message: "It is not valid." };
  if (!service || !placement)
    return { type, holds: false, reason: "Pending", message: `Slice ${exported.slice} does not run here.` };
  if (placement.exported.createdMs !== exported.createdMs)
    return { type, holds: false, reason: "Failed", message: "An expose entry of the settings has its name." };
  if (placement.lacksAddress)
    return { type, holds: false, reason: "Failed", message: `No address of slice ${exported.slice} is free for it.` };
  return { type, holds: true, reason: "Exported", message: `It is exported into slice ${exported.slice}.` };
}

export function mcsExportStatus(
  object: KubeObject,
  reading: Reading,
  service: Service | undefined,
  nowMs: number,
): object {
  const { exported, fault } = reading;
  const conflicts = exported && service?.placement ? service.conflicts : [];
  const conditions = [
    { type: "Valid", holds: exported !== undefined, reason: "Valid", message: "It is valid.", ...fault },
    readiness(reading, service),
    conflicts.length > 0
      ? {
          type: "Conflict",
          holds: true,
          reason: conflicts.join(),
          message: `The sites disagree, and the export of ${service?.winner ?? ""} wins as the oldest.`,
        }
      : { type: "Conflict", holds: false, reason: "NoConflicts", message: "No site's export disagrees." },
  ];
  return { conditions: stamped(object, conditions, nowMs) };
}

export function describePorts(ports: readonly Pick<HubPort, "port" | "protocol">[]): string {
  return ports.map(({ port, protocol }) => `${port}/${protocol}`).join();
}

export function kubeSliceExportStatus(
  { metadata }: KubeObject,
  reading: Reading,
  service: Service | undefined,
): object {
  const { exported } = reading;
  const { holds, reason } = readiness(reading, service);
  const dnsName = `${metadata.name}.${metadata.namespace ?? ""}.svc.${zones[0]}`;
  const { placement, sites = [] } = (exported && service) ?? {};
  const pods = [...(placement?.backendAt ?? [])].map(([nsmIp, { address, hostname }]) => {
    const name = hostLabel({ hostname, address: nsmIp });
    return { name, podIp: address, nsmIp, dnsName: `${name}.${sites[0]?.site ?? ""}.${dnsName}` };
  });
  const failed = reason === "Pending" ? "PENDING" : "ERROR";
  return {
    exportStatus: holds ? "READY" : failed,
    dnsName,
    availableEndpoints: placement?.exported.backends.filter(({ isReady }) => isReady).length ?? 0,
    exposedPorts: describePorts(exported?.hubPorts ?? []),
    pods: pods.length > 0 ? pods : null,
  };
}
