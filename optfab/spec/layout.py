"""The options of GDS and OASIS layouts."""

from optfab.spec.fields import Table


class Layout(Table):
    pass
