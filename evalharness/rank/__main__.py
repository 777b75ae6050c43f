from evalharness.rank.command import main

main()
