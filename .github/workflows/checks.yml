name: Checks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"  # A new release of a dependency can break the second job on any day.

permissions:
  contents: read

jobs:
  checks:
    name: Python ${{ matrix.python }}, ${{ matrix.versions }} versions
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", versions: pinned, constraints: -c constraints.txt}
          - {python: "3.13", versions: newest, constraints: ""}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
        env:
          CONSTRAINTS: ${{ matrix.constraints }}
          PIP_NO_CACHE_DIR: "1"  # torch's CUDA libraries would not fit on the disk twice.
