import sys

from evalharness.rank.command import main

main(sys.argv[1:])
