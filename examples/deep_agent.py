"""deepagents, with a sandbox on the current folder as its backend.

python deep_agent.py "Fix the failing test"
"""

import sys

from deepagents import create_deep_agent
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

import guardfs


class GuardedBackend(BaseSandbox):
    def __init__(self, box: guardfs.Sandbox) -> None:
        self.box = box

    @property
    def id(self) -> str:
        return self.box.session

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            done = self.box.run(command, timeout=timeout or 120)
        except guardfs.CommandTimeoutError as error:
            done = error.result
        return ExecuteResponse(done.stdout + done.stderr, done.returncode, done.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = []
        for path, content in files:
            try:
                self.box.write_file(path, content)
                responses.append(FileUploadResponse(path))
            except OSError as error:
                responses.append(FileUploadResponse(path, str(error)))
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = []
        for path in paths:
            try:
                responses.append(FileDownloadResponse(path, self.box.read_file(path)))
            except FileNotFoundError:
                responses.append(FileDownloadResponse(path, error="file_not_found"))
            except OSError as error:
                responses.append(FileDownloadResponse(path, error=str(error)))
        return responses


with guardfs.Sandbox() as box:
    prompt = f"The project is in {box.workspace}."
    agent = create_deep_agent("anthropic:claude-sonnet-4-6", system_prompt=prompt, backend=GuardedBackend(box))
    print(agent.invoke({"messages": [("user", sys.argv[1])]})["messages"][-1].text)
    for change in box.changes():
        print(change.change, change.path)
