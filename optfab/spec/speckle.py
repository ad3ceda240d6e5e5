"""The table of the speckle GAN."""

from typing import Annotated

from pydantic import Field

from optfab import limits
from optfab.spec.fields import Table


class Speckle(Table):
    units: Annotated[int, Field(ge=1, le=limits.PLATES)] = 4
    """Diffractive processing units."""
