"""optfab takes a diffractive optical network from training to the cleanroom.

Names load when first used, so that importing optfab doesn't import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optfab.design import Design as Design
    from optfab.design import load as load
    from optfab.optics.simulation import propagate as propagate
    from optfab.optics.simulation import simulate as simulate
    from optfab.optics.stack import Stack as Stack
    from optfab.problems import UserError as UserError

_HOMES = {
    "Design": "design",
    "Stack": "optics.stack",
    "UserError": "problems",
    "load": "design",
    "propagate": "optics.simulation",
    "simulate": "optics.simulation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'optfab' has no attribute '{name}'")
    return getattr(import_module(f"optfab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
