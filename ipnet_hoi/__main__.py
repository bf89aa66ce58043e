"For `python -m ipnet_hoi`, which is how `torchrun` starts the command."

from ipnet_hoi.cli import program

program()
