"""The options of printed plates."""

from optfab.spec.fields import Table


class Mesh(Table):
    pass
