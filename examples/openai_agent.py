"""OpenAI's Agents SDK, with its shell tool in a sandbox on the current folder.

python openai_agent.py "Fix the failing test"
"""

import asyncio
import sys

from agents import Agent, Runner, ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult, ShellTool

import guardfs


async def main(task: str) -> None:
    async with guardfs.AsyncSandbox() as box:

        async def run(line: str, seconds: float) -> ShellCommandOutput:
            try:
                done = await box.run(line, timeout=seconds)
                outcome = ShellCallOutcome("exit", done.returncode)
            except guardfs.CommandTimeoutError as error:
                done, outcome = error.result, ShellCallOutcome("timeout")
            return ShellCommandOutput(done.stdout, done.stderr, outcome, line)

        async def execute(request: ShellCommandRequest) -> ShellResult:
            action = request.data.action
            return ShellResult([await run(line, (action.timeout_ms or 120_000) / 1000) for line in action.commands])

        result = await Runner.run(Agent("Coder", tools=[ShellTool(executor=execute)]), task)
        print(result.final_output)
        for change in await box.changes():
            print(change.change, change.path)


asyncio.run(main(sys.argv[1]))
