// Runs a test's functions in a process on one of the lab's hosts, where they keep sockets open between calls.
import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";

const script = `
  globalThis.__name = (value) => value;
  const state = { require };
  require("net").createServer((socket) =>
    require("readline").createInterface(socket).on("line", async (line) => {
      const { id, source, input } = JSON.parse(line);
      const answer = await (async () => eval(source)(state, input))().then((value) => ({ value }), (error) => ({ error: error.stack }));
      socket.write(JSON.stringify({ id, ...answer }) + "\\n");
    }),
  ).listen(process.argv[1], () => console.log("listening"));`;

let agents = 0;

/**
 * Returns `run(work, input)`, which resolves to what `work(state, input)` does there. `work` can use none of the test's
 * variables. `prefix` is a command that Node is run under, and `flags` are Node's.
 */
export async function startAgent(host, { prefix = [], flags = [] } = {}) {
  const path = join(host.lab.folder, `agent-${agents++}`);
  const program = host.start([...prefix, process.execPath, ...flags, "--input-type=commonjs", "-e", script, path]);
  await program.prints(/listening/);
  const socket = connect(path).on("error", () => undefined);
  const lines = createInterface(socket).on("error", () => undefined);
  lines.on("line", (line) => lines.emit(`answer ${JSON.parse(line).id}`, JSON.parse(line)));
  let calls = 0;
  const run = async (work, input?) => {
    const id = calls++;
    socket.write(`${JSON.stringify({ id, source: `(${work})`, input })}\n`);
    const [{ value, error }] = await Promise.race([
      once(lines, `answer ${id}`),
      program.ended.then(() => [{ error: `the agent on ${host.name} has ended: ${program.output}` }]),
    ]);
    if (error) throw new Error(error);
    return value;
  };
  return Object.assign(run, { program });
}
