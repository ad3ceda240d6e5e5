"""`python -m optfab`."""

from optfab.cli import main

main(prog_name="optfab")
