from refrl.scripts.reproduce.cli import main

main()
