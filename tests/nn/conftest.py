from tests.ops.conftest import fresh_settings, run

__all__ = ["fresh_settings", "run"]
