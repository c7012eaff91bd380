"""The records in the package, and the tool that puts them there."""

import json
from dataclasses import replace

import pytest

from pacutils.errors import InputError
from pacutils.experiments import run_experiment, shipped_results
from pacutils.experiments.plan.definitions import EXPERIMENTS
from pacutils.experiments.records import shipped
from pacutils.experiments.records.store import CURVES, NewerFormatError, RecordStore
from pacutils.experiments.scales import SCALES
from pacutils.experiments.settings import TRAINING_REVISION, RunSettings
from tests.experiments.invented import fill, invent
from tools import ship_records
from tools.ship_records import planned_keys, restore, ship


def check_shipped(scale):
    manifest, records = shipped.read_manifest(scale), shipped.shipped_records(scale)
    keys = shipped.shipped_store(scale).keys()
    assert keys == sorted(record.key for record in records)
    if manifest is None:
        return
    assert manifest.revision == TRAINING_REVISION
    assert {(r.settings.scale, r.revision, r.data_name, r.data_fingerprint) for r in records} == {
        (scale, TRAINING_REVISION, manifest.data, manifest.fingerprint)
    }
    planned = planned_keys(scale, {record.settings: record for record in records}.get)
    assert manifest.experiments == planned
    assert set(keys) == {key for used in planned.values() for key in used}
    for record in records:
        if not record.diverged:
            assert {len(record.curves[name]) for name in CURVES} == {record.settings.epochs}
            assert 0 <= record.validation_accuracy <= 1
            assert 0 <= record.test_accuracy <= 1
            assert record.measurements


@pytest.mark.parametrize("scale", SCALES)
def test_the_shipped_records_are_whole_current_and_match_manifest_and_plan(scale):
    check_shipped(scale)


def test_only_the_full_scale_is_on_the_official_images():
    manifests = {scale: shipped.read_manifest(scale) for scale in SCALES}
    data = {scale: manifest.data for scale, manifest in manifests.items() if manifest}
    assert data.pop("full") == "CIFAR-10"
    assert set(data.values()) == {"CIFAR-10 (JPEG copy)"}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_shipped_records_cover_every_cell_as_the_manual_says(name):
    results = shipped_results(name)
    assert len(results.summary) == len(results.cells) > 0


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Stands in for the package data, and holds one complete cell."""
    monkeypatch.setattr(shipped, "SHIPPED_FOLDER", tmp_path / "package")
    fill(tmp_path / "first", "controls", arms=["baseline"])
    ship(tmp_path / "first", "desk")
    return shipped.shipped_store("desk")


def contents(store):
    return {path.name: path.read_bytes() for path in (store.folder / "runs").iterdir()}


def test_instalments_add_up_and_leave_out_what_no_plan_uses(package, tmp_path):
    assert contents(package) == contents(RecordStore(tmp_path / "first"))
    assert list(run_experiment("controls").summary["arm"]) == ["baseline"]
    fill(tmp_path / "second", "controls", arms=["sam"])
    RecordStore(tmp_path / "second").save(invent(RunSettings.at_scale("desk", epochs=3)))
    ship(tmp_path / "second", "desk")
    check_shipped("desk")
    assert len(package.keys()) == 10
    assert list(run_experiment("controls").summary["arm"]) == ["baseline", "sam"]


def test_a_shipped_record_is_never_replaced(package, tmp_path):
    before = contents(package)
    rerun = lambda s: invent(s, validation_accuracy=0.9 - s.learning_rate)  # noqa: E731
    fill(tmp_path / "rerun", "controls", arms=["baseline"], make=rerun)
    ship(tmp_path / "rerun", "desk")
    assert contents(package) == before


def test_records_of_other_data_are_refused(package, tmp_path):
    before = contents(package)
    fill(tmp_path / "other", "weights", make=lambda s: invent(s, data_fingerprint="f" * 16))
    with pytest.raises(InputError, match="one data set"):
        ship(tmp_path / "other", "desk")
    assert contents(package) == before


def test_a_scale_is_shipped_in_bfloat16_or_in_float32_but_not_in_both(package, tmp_path):
    half = lambda s: invent(s, environment={"device": "cpu", "bfloat16": True})  # noqa: E731
    for scale in ("desk", "paper"):
        fill(tmp_path / "half", "untuned", scale, make=half)
    with pytest.raises(InputError, match="in one precision"):
        ship(tmp_path / "half", "desk")
    ship(tmp_path / "half", "paper")
    check_shipped("paper")
    results = shipped_results("untuned", scale="paper")
    assert (results.precision, results.missing) == ("bfloat16", [])


def test_shipped_results_can_be_kept_to_one_level_of_noise(package, tmp_path):
    fill(tmp_path / "runs", "untuned", "paper")
    ship(tmp_path / "runs", "paper")
    for noise in (0.0, 0.2):
        results = shipped_results("untuned", scale="paper", noise=noise)
        assert [record.settings.noise for record in results.records] == [noise, noise]
    with pytest.raises(InputError, match=r"must be 0\.0 or 0\.2 in untuned, but got 20"):
        shipped_results("untuned", scale="paper", noise=20)


def test_records_that_no_plan_uses_any_more_go_only_when_asked(package, tmp_path, monkeypatch):
    fill(tmp_path / "clean", "weights", arms=["baseline"])
    monkeypatch.setattr(ship_records, "EXPERIMENTS", ["weights"])
    with pytest.raises(AssertionError):
        check_shipped("desk")
    with pytest.raises(InputError, match="--prune"):
        ship(tmp_path / "clean", "desk")
    ship(tmp_path / "clean", "desk", prune=True)
    assert contents(package) == contents(RecordStore(tmp_path / "clean"))


def test_restoring_copies_what_a_folder_lacks(package, tmp_path):
    own = RecordStore(tmp_path / "elsewhere")
    mine = replace(shipped.shipped_records("desk")[0], wall_seconds=99.0)
    own.save(mine)
    restore(own.folder, "desk")
    assert own.keys() == package.keys()
    assert own.load(mine.key) == mine


def test_an_edited_record_is_noticed(package):
    path = package.record_path(package.keys()[0])
    path.write_text(path.read_text().replace('"train_accuracy": 0.9,', '"train_accuracy": 1.0,'))
    with pytest.raises(InputError, match="lost or altered"):
        shipped_results("controls")


def test_a_newer_or_damaged_manifest_gets_a_clear_error(package):
    path = shipped.manifest_path("desk")
    path.write_text(json.dumps({"format": shipped.MANIFEST_FORMAT + 1}))
    with pytest.raises(NewerFormatError, match="upgrade"):
        shipped_results("controls")
    path.write_text("[")
    with pytest.raises(InputError, match="damaged"):
        shipped_results("controls")
