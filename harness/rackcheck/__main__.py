from rackcheck.cli import main

main()
