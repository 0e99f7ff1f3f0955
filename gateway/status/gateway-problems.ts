import { problem, type Problem } from "../../native/values/problem.ts";
import type { GatewayStatus } from "./types.ts";

export function gatewayProblems(gateways: readonly GatewayStatus[]): Problem[] {
  const down = gateways
    .filter(({ state }) => state === "down")
    .map(({ name, namespace, reason = "" }) =>
      problem("gateway-down", { object: `WorkerSliceGateway/${name}`, namespace }, `No path is up: ${reason}.`),
    );
  const poor = gateways.flatMap(({ name, namespace, paths }) =>
    paths
      .filter(({ standing }) => standing === "poor")
      .map(({ id, reason = "" }) =>
        problem(
          "path-poor",
          { object: `WorkerSliceGateway/${name}`, namespace },
          `Path ${id} is used only if no other works: ${reason}.`,
        ),
      ),
  );
  return [...down, ...poor];
}
