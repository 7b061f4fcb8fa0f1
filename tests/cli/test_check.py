import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from data_tables import read, sales
from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from tftexp.app import register_configs
from tftexp.cli.check import main
from tftexp.errors import InputError
from tftexp.forecast.ingest.load import load_panel

AWKWARD = ["CO(GT)", "% of día", 'it\'s, "big"', "a=b [x]", "${oc.env:HOME}", "$(touch hit)", "back\\", "007", "null"]


def check(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_pins_survive_the_shell_and_hydra_and_leave_nothing_to_guess(capsys):
    frame = sales().rename(columns={"units": AWKWARD[0], "store": "Store #"})
    frame = frame.assign(**{name: frame.price + number for number, name in enumerate(AWKWARD[1:])})
    frame.to_csv("my sales (1).csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    first = check(capsys, "my sales (1).csv", 'data.target="CO(GT)"', "data.horizon=3", "data.na_values=-200")
    assert {"time", "ids", "freq", "dayfirst", "decimal"} <= set(first["guessed"])

    pasted = subprocess.run(f"printf '%s\\n' {' '.join(first['pin'])}", shell=True, capture_output=True, text=True)
    overrides = pasted.stdout.splitlines()
    assert not Path("hit").exists()
    assert not any(parsed.is_sweep_override() for parsed in OverridesParser.create().parse_overrides(overrides))
    register_configs()
    with initialize_config_module("tftexp.conf"):
        config = OmegaConf.to_object(compose("data/tourism_monthly", overrides).data)
    pinned, guessed = load_panel(config), read(Path(config.path), target="CO(GT)", horizon=3)
    assert pinned.fingerprint() == guessed.fingerprint() and pinned.facts["guessed"] == []
    assert set(AWKWARD[1:]) < set(pinned.schema.past_real)
    assert check(capsys, *overrides)["guessed"] == []


@pytest.mark.slow
def test_check_needs_no_horizon_and_no_torch():
    sales().to_csv("sales.csv", index=False)
    code = "import sys; from tftexp.cli.check import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", code, "sales.csv", "data.target=units"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for phrase in (
        "2024-01-01 to 2024-02-09, freq D",
        "2, by store",
        "price, weather",
        "add data.horizon",
        "data.freq=D",
    ):
        assert phrase in done.stdout


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("data.target=CO(GT)", "Write 'data.target=\"CO(GT)\"'"),
        ("data.ids=a,b", "Write 'data.ids=[a,b]'"),
        ("data.horizn=3", "Did you mean data.horizon"),
        ("data.horizon=soon", "could not be converted"),
        ("data.horizon=0", "at least 1"),
        ("data.fill=mean", "one of mask, zero"),
        ("data.freq=fortnight", "not supported"),
        ("data.timezone=Mars/Olympus", "not known"),
        ("data.encoding=klingon", "not known"),
    ],
)
def test_a_bad_override_is_refused_with_the_fix(argument, message):
    sales()[["store", "date", "units"]].to_csv("sales.csv", index=False)
    with pytest.raises(InputError, match=re.escape(message)):
        main(["sales.csv", argument])


def test_cells_cannot_steer_the_terminal():
    assert "\x1b" not in read(sales().rename(columns={"price": "\x1b[2Jprice"}), target="units").describe()


def test_check_names_missing_future_values(capsys):
    rows = [f"2024-01-{day:02},{day % 5},{day % 3},{day % 2},{day % 4}" for day in range(1, 29)]
    Path("plan.csv").write_text("\n".join(["date,units,SellPrice,promo,visits", *rows]))
    main(["plan.csv", "data.target=units", "data.horizon=2", "data.known=promo"])
    printed = capsys.readouterr().out
    assert "Future values of promo are missing" in printed and "from 2024-01-29 to 2024-01-30" in printed
