// Written by `guardfs install`. It hands each tool call to `guardfs hook opencode`, which makes every decision.
import { execFile } from "node:child_process";

const GUARDFS = ["guardfs"];

function judge(call) {
  return new Promise((resolve) => {
    const child = execFile(GUARDFS[0], [...GUARDFS.slice(1), "hook", "opencode"], (error, output) => {
      try {
        resolve(JSON.parse(output));
      } catch {
        resolve({ reason: `guardfs gave no answer, so this call is blocked. ${error?.message ?? ""}` });
      }
    });
    child.stdin.on("error", () => {}); // guardfs may answer and end before it has read all
    child.stdin.end(JSON.stringify(call));
  });
}

export const Guardfs = async ({ directory }) => ({
  "tool.execute.before": async ({ tool }, { args }) => {
    const answer = await judge({ tool_name: tool, tool_input: args, cwd: directory });
    if (answer.decision !== "pass") throw new Error(answer.reason);
  },
});
