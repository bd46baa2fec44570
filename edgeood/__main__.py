from edgeood.cli.main import main

main()
