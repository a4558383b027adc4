"""`python -m sporo` is the `sporo` command."""

from sporo._cli import main

if __name__ == "__main__":
    main()
