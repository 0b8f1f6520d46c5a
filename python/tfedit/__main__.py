from tfedit.cli import main

main()
