from tests.unit.history.conftest import new_run, outside

__all__ = ["new_run", "outside"]
