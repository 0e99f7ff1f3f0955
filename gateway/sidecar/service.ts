// The gRPC methods on a tunnel's address: one of KubeSlice's gateway sidecar service, the peer channel and the speed test.
import grpc from "@grpc/grpc-js";
import protobuf from "protobufjs";
import * as z from "zod";
import { page, readRequest } from "../peers/protocol.ts";
import { beginAnswer, beginRequest, endAnswer } from "../peers/speedtest.ts";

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

/** A method whose messages are JSON. One that is invalid fails the call. */
function jsonMethod<Request, Response>(
  path: string,
  request: z.ZodType<Request>,
  response: z.ZodType<Response>,
): grpc.MethodDefinition<Request, Response> {
  return {
    path,
    requestStream: false,
    responseStream: false,
    requestSerialize: (message) => Buffer.from(JSON.stringify(message)),
    requestDeserialize: (bytes) => request.parse(JSON.parse(bytes.toString())),
    responseSerialize: (message) => Buffer.from(JSON.stringify(message)),
    responseDeserialize: (bytes) => response.parse(JSON.parse(bytes.toString())),
  };
}

export const readChannel = jsonMethod("/slicegate.v1.PeerChannel/Read", readRequest, page);
export const beginRun = jsonMethod("/slicegate.v1.Speedtest/Begin", beginRequest, beginAnswer);
export const endRun = jsonMethod("/slicegate.v1.Speedtest/End", z.object({}), endAnswer);
