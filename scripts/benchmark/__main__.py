from refrl.scripts.benchmark.cli import main

main()
