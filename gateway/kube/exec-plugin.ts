// A kubeconfig's exec plugin, such as `aws eks get-token`. A run costs a process, and often a call to a cloud's API.
import { execFile } from "node:child_process";
import { dirname, resolve } from "node:path";
import { promisify } from "node:util";
import * as z from "zod";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";

const specSchema = z.object({
  apiVersion: z.string().default("client.authentication.k8s.io/v1"),
  command: z.string().min(1),
  args: z.array(z.coerce.string()).nullish(),
  env: z.array(z.object({ name: z.string(), value: z.coerce.string() })).nullish(),
});
const answerSchema = z.object({
  status: z.object({
    token: z.string().optional(),
    clientCertificateData: z.string().optional(),
    clientKeyData: z.string().optional(),
    expirationTimestamp: z.string().nullish(),
  }),
});

export type ExecCredential = z.infer<typeof answerSchema>["status"];

/** The least time between two runs, even if the plugin failed or its credential was refused or had already expired. */
const minIntervalMs = 5000;
/** A credential must not expire on its way to the server. */
const expiryMarginMs = 10_000;
const pluginTimeoutMs = 30_000;

async function runPlugin(exec: unknown, kubeconfig: string): Promise<ExecCredential> {
  const spec = specSchema.safeParse(exec).data;
  if (!spec) throw new Failure(`${kubeconfig}: expected a command, and lists as args and env, under the user's exec`);
  const { apiVersion, command, args, env } = spec;
  const variables = {
    ...process.env,
    ...Object.fromEntries((env ?? []).map(({ name, value }) => [name, value])),
    KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion, kind: "ExecCredential", spec: { interactive: false } }),
  };
  try {
    // As with kubectl, a relative path starts at the kubeconfig.
    const program = command.includes("/") ? resolve(dirname(kubeconfig), command) : command;
    const running = promisify(execFile)(program, args ?? [], {
      env: variables,
      timeout: pluginTimeoutMs,
      killSignal: "SIGKILL",
    });
    running.child.stdin?.end();
    return answerSchema.parse(JSON.parse((await running).stdout)).status;
  } catch (error) {
    // Its output, and so the error's message, may hold a token.
    const reason = errnoOf(error) === 0 ? "it failed, or printed no ExecCredential" : reasonOf(error);
    throw new Failure(`the kubeconfig's plugin ${command} gave no credentials: ${reason}`);
  }
}

/** Runs the plugin once for all callers, and again when its answer has expired or was refused, or its spec changes. */
export class ExecPlugin {
  private last: { spec: string; answer: Promise<ExecCredential>; endMs: number; expiresMs: number } | undefined;

  constructor(private readonly kubeconfig: string) {}

  /** The credential for a kubeconfig user's `exec` section, cached if possible. Rejects with a Failure. */
  credential(exec: unknown): Promise<ExecCredential> {
    const spec = JSON.stringify(exec);
    const { last } = this;
    if (last?.spec === spec && (Date.now() < last.expiresMs || performance.now() < last.endMs + minIntervalMs))
      return last.answer;
    const run = { spec, answer: runPlugin(exec, this.kubeconfig), endMs: Infinity, expiresMs: 0 };
    void run.answer
      .then(({ expirationTimestamp }) => {
        run.expiresMs = (Date.parse(expirationTimestamp ?? "") || Infinity) - expiryMarginMs;
      })
      .catch(() => undefined)
      .finally(() => {
        run.endMs = performance.now();
      });
    this.last = run;
    return run.answer;
  }

  /** Marks the cached credential as expired. Call it when the server answers 401. */
  invalidate(): void {
    if (this.last) this.last.expiresMs = 0;
  }
}
