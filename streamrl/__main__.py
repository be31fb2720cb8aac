import sys

from streamrl.cli.main import main

sys.exit(main())
