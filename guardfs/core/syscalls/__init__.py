"""The seccomp listener: it hears the sandbox's execs, socket calls and changes to files before they happen."""
