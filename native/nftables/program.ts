import { execFile } from "node:child_process";
import * as z from "zod";
import { Failure } from "../values/failure.ts";
import { programEnvironment } from "../values/program-path.ts";

export interface HeldChain {
  name: string;
  /** Type, hook, priority and policy; empty for a chain that is only jumped to. */
  hook: string;
  /** One for each rule, in order. */
  comments: string[];
}

const listing = z.object({
  nftables: z.array(
    z.object({
      chain: z
        .object({
          name: z.string(),
          type: z.string().optional(),
          hook: z.string().optional(),
          prio: z.number().optional(),
          policy: z.string().optional(),
        })
        .optional(),
      rule: z.object({ chain: z.string(), comment: z.string().default("") }).optional(),
    }),
  ),
});

class NftError extends Failure {}

function runNft(args: string[], input: string = ""): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = { maxBuffer: 256 * 1024 * 1024, timeout: 30_000, env: programEnvironment() };
    const child = execFile("nft", args, options, (error, stdout, stderr) => {
      const reason = stderr.trim().split("\n", 2).join(" in: ");
      if (error) reject(new NftError(`run nft: ${reason || error.message}`));
      else resolve(stdout);
    });
    // nft may exit before it has read everything, and its exit status says why.
    child.stdin?.on("error", () => undefined).end(input);
  });
}

/** All of the commands take effect at once, or none does. */
export async function transact(commands: readonly string[]): Promise<void> {
  await runNft(["--file", "-"], `${commands.join("\n")}\n`);
}

/** Undefined when the table does not exist. */
export async function listChains(table: string): Promise<HeldChain[] | undefined> {
  let output: string;
  try {
    output = await runNft(["--json", "--terse", "list", "table", "inet", table]);
  } catch (error) {
    if (error instanceof NftError && error.message.includes("No such file or directory")) return undefined;
    throw error;
  }
  const chains = new Map<string, HeldChain>();
  for (const { chain, rule } of listing.parse(JSON.parse(output)).nftables) {
    if (rule) chains.get(rule.chain)?.comments.push(rule.comment);
    if (!chain) continue;
    const { name, type = "", hook, prio = 0, policy = "" } = chain;
    chains.set(name, {
      name,
      hook: hook ? `type ${type} hook ${hook} priority ${prio}; policy ${policy};` : "",
      comments: [],
    });
  }
  return [...chains.values()];
}
