from whenwhere.cli import main

main()
