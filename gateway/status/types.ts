// The REST API's answers. Each type is made from its schema in schemas/, which also describes the fields.
import type * as z from "zod";
import type { schemas } from "./schemas/answers.ts";

export type SchemaName = keyof typeof schemas;
export type Answer<Name extends SchemaName> = z.infer<(typeof schemas)[Name]>;

export type Status = Answer<"Status">;
export type InterfaceStatus = Answer<"InterfaceStatus">;
export type DeviceStatus = Answer<"DeviceStatus">;
export type WanStatus = Answer<"WanStatus">;
export type TrackerStatus = Answer<"TrackerStatus">;
export type PolicyStatus = Answer<"PolicyStatus">;
export type GatewayStatus = Answer<"GatewayStatus">;
export type PathStatus = Answer<"PathStatus">;
export type IpsecStatus = Answer<"IpsecStatus">;
export type IpsecTunnelStatus = Answer<"IpsecTunnelStatus">;
export type SliceStatus = Answer<"SliceStatus">;
export type AppPod = Answer<"AppPod">;
export type ServiceStatus = Answer<"ServiceStatus">;
export type PeerSite = Answer<"PeerSite">;
export type SiteStatus = Answer<"SiteStatus">;
export type LineStatus = Answer<"LineStatus">;
export type LinkFlows = Answer<"LinkFlows">;
export type FlowReport = Answer<"FlowReport">;
export type QueueStatus = Answer<"QueueStatus">;
export type Durations = Answer<"Durations">;
export type Problem = Answer<"Problem">;
export type Event = Answer<"Event">;
export type Outage = Answer<"Outage">;
export type Series = Answer<"Series">;
export type History = Answer<"History">;
export type PlanEntry = Answer<"PlanEntry">;
export type PlanReport = Answer<"PlanReport">;
export type Explanation = Answer<"Explanation">;
