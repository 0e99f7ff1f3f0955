// The gRPC methods on a tunnel's address: one of KubeSlice's gateway sidecar service, and the peer channel.
import grpc from "@grpc/grpc-js";
import protobuf from "protobufjs";
import { page, readRequest, type Page, type ReadRequest } from "../peers/protocol.ts";

grpc.setLogVerbosity(grpc.logVerbosity.NONE);

export { grpc };

/** The field numbers are KubeSlice's. Fields that we neither send nor read are left out. */
const { root } = protobuf.parse(`
  syntax = "proto3";

  message GwPodStatus {
    string gatewayPodName = 3;
    TunnelInterfaceStatus tunnelStatus = 4;
  }

  message TunnelInterfaceStatus {
    enum Status { UP = 0; DOWN = 1; }
    string netInterface = 1;
    string localIP = 2;
    string peerIP = 3;
    uint64 latency = 4; // in milliseconds
    Status status = 8;
  }
`);
const podStatus = root.lookupType("GwPodStatus");

export interface PodStatus {
  gatewayPodName?: string;
  tunnelStatus?: { netInterface?: string; localIP?: string; peerIP?: string; latency?: number; status?: "UP" | "DOWN" };
}

/** Its request is an empty message. */
export const getStatus: grpc.MethodDefinition<object, PodStatus> = {
  path: "/sidecar.GwSidecarService/GetStatus",
  requestStream: false,
  responseStream: false,
  requestSerialize: () => Buffer.alloc(0),
  requestDeserialize: () => ({}),
  responseSerialize: (status) => Buffer.from(podStatus.encode(podStatus.fromObject(status)).finish()),
  responseDeserialize: (bytes) => podStatus.toObject(podStatus.decode(bytes), { longs: Number, enums: String }),
};

/** Its messages are JSON. One that is invalid fails the call. */
export const readChannel: grpc.MethodDefinition<ReadRequest, Page> = {
  path: "/slicegate.v1.PeerChannel/Read",
  requestStream: false,
  responseStream: false,
  requestSerialize: (request) => Buffer.from(JSON.stringify(request)),
  requestDeserialize: (bytes) => readRequest.parse(JSON.parse(bytes.toString())),
  responseSerialize: (answer) => Buffer.from(JSON.stringify(answer)),
  responseDeserialize: (bytes) => page.parse(JSON.parse(bytes.toString())),
};
