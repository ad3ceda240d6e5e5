"""The validated spec: everything about a design but its trained numbers."""

from optfab.spec.model import Geometry, Spec
from optfab.spec.reading import Overrides, amend, parse, presets, read

__all__ = ["Geometry", "Overrides", "Spec", "amend", "parse", "presets", "read"]
