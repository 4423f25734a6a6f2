from evenfeed.cli.main import main

main()
