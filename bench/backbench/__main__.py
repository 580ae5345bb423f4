from backbench.cli.app import main

main()
