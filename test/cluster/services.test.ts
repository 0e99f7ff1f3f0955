// Services by name with no hub. These parts share two clusters, and each goes on from where the last one ended.
import "./services/multi-cluster.ts";
import "./services/endpoints.ts";
import "./services/isolation.ts";
import "./services/endings.ts";
