from failarium._cli import main

main()
