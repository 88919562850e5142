"""The shape of policy/services.toml. That file is shipped, so a test checks it and a start does not."""

from typing import Literal

from pydantic import Field

from guardfs.schema.strict import PathText, StrictModel


class Service(StrictModel):
    prefixes: list[str] = Field(default_factory=list)
    body: str | None = None
    ambiguous: bool = False
    variables: list[str] = Field(default_factory=list)
    hosts: list[str] = Field(default_factory=list)
    base_urls: list[str] = Field(default_factory=list)
    registry: str | None = None
    subdomain: str | None = None


class CredentialFile(StrictModel):
    paths: list[PathText]
    endings: list[str] = Field(default_factory=list)
    pattern: str
    service: str | None = None
    encoding: Literal["url", "base64"] | None = None
    any_port: bool = False


class Places(StrictModel):
    anywhere: list[str]
    shell: list[PathText]
    exports: list[PathText]
    home: list[PathText]


class Login(StrictModel):
    paths: list[PathText]
    programs: list[str]


class EndpointSettings(StrictModel):
    paths: list[PathText]
    in_project: list[PathText] = Field(default_factory=list)
    entries: list[str] = Field(default_factory=list)
    pattern: str | None = None
    agent: str | None = None
    inline: list[str] = Field(default_factory=list)


class Unswappable(StrictModel):
    agents: list[str]
    sign: str
    paths: list[PathText]
    variables: list[str]


class ServiceTable(StrictModel):
    version: Literal[1]
    environment: dict[Literal["secret", "encoded", "plain", "proxies", "addresses"], list[str]]
    settings: list[EndpointSettings]
    unswappable: list[Unswappable]
    service: dict[str, Service]
    file: list[CredentialFile]
    places: Places
    login: list[Login]
