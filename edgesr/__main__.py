"""`python -m edgesr`, which is also how torchrun starts it."""

from edgesr.cli import main

main()
