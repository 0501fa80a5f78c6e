from culpable._cli import main

raise SystemExit(main())
