from trainshed.cli import main

main()
