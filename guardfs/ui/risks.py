"""Risk types, severities and operations, in a person's words."""

from guardfs.base.language import tr


def risk_label(risk_type: str) -> str:
    return {
        "write_outside_workspace": tr("write outside the workspace"),
        "protected_path": tr("protected path"),
        "secret_read": tr("read of a secret"),
        "dangerous_command": tr("dangerous command"),
        "dependency_or_environment_change": tr("dependency or environment change"),
        "project_rule": tr("project rule"),
        "unparsed_command": tr("unreadable command"),
    }.get(risk_type, risk_type)


def severity_label(severity: str) -> str:
    return {"low": tr("low"), "medium": tr("medium"), "high": tr("high")}.get(severity, severity)
