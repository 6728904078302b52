"""`python -m shirube` is the `shirube` command."""

from shirube.cli import main

if __name__ == "__main__":
    main()
