"""`python -m sigcli`"""

from sigcli.cli.main import main

raise SystemExit(main())
