from onstage.cli import main

main()
