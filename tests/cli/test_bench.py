import json

import pytest
import torch

from pacutils.cli import main

SMALL = ["--network", "smoke", "--sub-batch-size", "8", "--batch-size", "16", "--rounds", "3"]


@pytest.fixture
def bench(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["bench", "--device", "cpu", *arguments])
        return exit_info.value.code, *capsys.readouterr()

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


def test_json_holds_consistent_ratios(bench):
    status, output, _ = bench(*SMALL, "--json")
    (case,) = json.loads(output)["cases"]
    assert status == 0
    for cost in (case["jet"], case["adjoint"]):
        assert cost["speedup"]["low"] <= cost["speedup"]["median"] <= cost["speedup"]["high"]
        variance_ratio = case["reverse"]["variance"] / cost["variance"]
        assert cost["efficiency"] == pytest.approx(cost["speedup"]["median"] * variance_ratio)
    assert list(case["step_ratios"]) == ["16"]


def test_the_table_names_what_was_measured(bench):
    _, output, _ = bench(*SMALL)
    for words in ("smoke, batch 16, sub-batch 8", "hardware", "peak MB", "time × variance"):
        assert words in output


@pytest.mark.parametrize("option", [["--network", "vgg"], ["--rounds", "1"], ["--compile", "yes"]])
def test_a_bad_option_gets_one_line(bench, option):
    status, output, error = bench(*option)
    assert (status != 0, output, error.count("\n")) == (True, "", 1)
    assert option[0].lstrip("-") in error


@pytest.mark.slow
def test_ours_are_much_faster_than_reverse_and_need_less_memory(bench):
    _, output, _ = bench("--network", "desk", "--rounds", "7", "--training-steps", "0", "--json")
    (case,) = json.loads(output)["cases"]
    for name, least_speedup in (("jet", 5), ("adjoint", 4)):
        assert case[name]["speedup"]["median"] > least_speedup
        assert case[name]["peak_bytes"] < case["reverse"]["peak_bytes"]
    assert case["adjoint"]["variance"] < case["jet"]["variance"]
