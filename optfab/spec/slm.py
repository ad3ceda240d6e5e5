"""The options of SLM frames."""

from optfab.spec.fields import Table


class Slm(Table):
    pass
