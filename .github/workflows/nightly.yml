name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    name: The newest releases, on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      - run: python -m pip install --upgrade --upgrade-strategy eager -e '.[test]'
      - run: python -m pip list
      - run: python -m pytest -q
      - if: ${{ !cancelled() }}
        run: python .ci/changed_langgraph.py --all
