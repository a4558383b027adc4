from sporo_insight._cli import main

main()
