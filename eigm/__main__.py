from eigm.cli.main import main

main()
