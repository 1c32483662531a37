from refrl.scripts.report import main

main()
