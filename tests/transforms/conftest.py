from tests.autograd.conftest import no_collector, ops_forgotten
from tests.ops.conftest import fresh_settings, run

__all__ = ["fresh_settings", "no_collector", "ops_forgotten", "run"]
