from perfenv.cli import main

main()
