// All cases share one process, as V8 takes seconds to make the simulation fast.
import "./cases/failover.ts";
import "./cases/poor-paths.ts";
import "./cases/metered.ts";
import "./cases/drain.ts";
import "./cases/keys.ts";
import "./cases/takeover.ts";
import "./cases/balance.ts";
import "./cases/many-gateways.ts";
import "./cases/checks.ts";
import "./cases/random.ts";
