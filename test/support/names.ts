// Asks for names with dig, and calls what they lead to.
import { connect } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";

/** Resolves to the response's status and flags, and its records' data. With no response, the status is undefined. */
export async function dig(host, server, name, type = "A", ...options) {
  const run = host.start(["dig", "-r", `@${server}`, "+time=3", "+tries=1", ...options, name, type]);
  await run.ended;
  const section = (title) =>
    (new RegExp(`;; ${title} SECTION:\\n((?:.+\\n)+)`).exec(run.stdout)?.[1].trim().split("\n") ?? []).map((line) =>
      line.split(/\s+/),
    );
  return {
    status: /status: (\w+)/.exec(run.stdout)?.[1],
    flags: /flags: ([\w ]*);/.exec(run.stdout)?.[1].split(" "),
    answers: section("ANSWER")
      .map((fields) => fields.slice(4).join(" "))
      .sort(),
    authority: section("AUTHORITY").map(([owner, , , kind]) => `${owner} ${kind}`),
  };
}

/** Someone who asks one server, and is on one host. */
export function askerAt(host, server) {
  const ask = (name, type, ...options) => dig(host, server, name, type, ...options);
  const wait = (what, read, holds) =>
    until(what, async () => {
      const found = await read();
      if (holds(found)) return { found };
      throw new Error(JSON.stringify(found));
    }).then(({ found }) => found);
  /** Resolves the name, connects to its first address, and gives what the server says. */
  const call = async (name, port) => {
    const [address] = (await ask(name)).answers;
    return address && connect(host, address, port);
  };
  return {
    ask,
    call,
    untilAddresses: async (name, count = 1) =>
      (
        await wait(
          `${name} to have ${count} addresses`,
          () => ask(name),
          ({ status, answers }) => status && answers.length === count,
        )
      ).answers,
    untilAnswered: (name, port, answer) =>
      wait(
        `${name} to lead to ${answer}`,
        () => call(name, port),
        (said) => said === answer,
      ),
  };
}

export async function serviceAt(site, name) {
  return (await site.get("/v1/services")).services.find((service) => service.name === name);
}
