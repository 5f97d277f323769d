import pytest
from typer.testing import CliRunner

from cinesr.errors import CinesrError
from cinesr.models.checkpoint import find_checkpoint
from cinesr.models.patients import Patient
from cinesr.training import trainer
from cinesr.training.methods import octave
from cinesr.training.recipe import read_recipe
from cinesr_cli.commands.train import app
from tests.support.peers import cinesr, free_port

SHORT = ["epochs=1", "steps_per_epoch=3", "batch_size=2"]


@pytest.fixture(scope="module", autouse=True)
def quick():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(octave, "VALIDATION_LOOPS", 2)
        yield


def fine_tune(data, out, *changes, start="default"):
    settings = [f"--set={change}" for change in (*SHORT, *changes)]
    arguments = ["train", "default", data, out, "--from", start, "--device=cpu", *settings]
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return done.stdout, find_checkpoint(out / "model.safetensors")


@pytest.fixture(scope="module")
def tuned(patients, tmp_path_factory):
    return fine_tune(patients, tmp_path_factory.mktemp("tuned"))


def test_a_gentle_run_stays_by_the_shipped_weights_and_records_that(tuned):
    text, checkpoint = tuned
    comparison = checkpoint.card.comparison
    assert (comparison.shipped_sha256, comparison.patients) == (find_checkpoint().sha256, 1)
    assert all(0 < abs(each) < 0.1 for each in comparison.difference_db.values())
    assert "It did no worse than the shipped weights" in text


def test_the_node_refuses_what_a_ruinous_learning_rate_leaves(patients, tmp_path):
    text, checkpoint = fine_tune(patients, tmp_path / "run", "learning_rate=3")
    assert "The node will refuse it" in text
    ports = "--port", free_port(), "--http-port", free_port()
    done = cinesr("serve", "--model", checkpoint.path, "--data-dir", tmp_path / "node", *ports)
    assert done.returncode == 1
    assert "did worse than the shipped weights" in done.stderr
    assert not (tmp_path / "node").exists()


def test_a_run_that_broke_off_leaves_no_model_to_serve_uncompared(patients, tuned, tmp_path):
    def kill(epoch):
        raise KeyboardInterrupt

    start = find_checkpoint()
    recipe = read_recipe("default", SHORT, start)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(recipe, patients, tmp_path, "cpu", on_epoch=kill, start=start)
    assert not (tmp_path / "model.safetensors").exists()
    with pytest.raises(CinesrError, match="other starting weights"):
        fine_tune(patients, tmp_path, start=tuned[1].path)
    assert fine_tune(patients, tmp_path)[1].card.comparison == tuned[1].card.comparison


def test_a_checkpoint_knows_its_patients_and_names_none(tuned):
    checkpoint = tuned[1]
    ids = "PHANTOM-0", "PHANTOM-1", "PHANTOM-2", "SCD0000101", "SCD0000401"
    patients = [Patient(each, "", "") for each in ids]
    assert [each.was_used_to_train(checkpoint) for each in patients] == [
        False,
        True,
        True,
        True,
        False,
    ]
    assert [each.was_used_to_train(find_checkpoint()) for each in patients] == [0, 0, 0, 1, 0]
    assert not Patient("PHANTOM-1", "19700101", "").was_used_to_train(checkpoint)
    assert b"PHANTOM" not in checkpoint.path.read_bytes()


def test_fine_tuning_takes_smaller_steps_unless_told_otherwise():
    start = find_checkpoint()
    assert (
        read_recipe("default", [], start).learning_rate < read_recipe("default").learning_rate / 10
    )
    assert read_recipe("default", ["learning_rate=0.5"], start).learning_rate == 0.5


@pytest.mark.parametrize(("recipe", "changes"), [("k-unet", []), ("default", ["network.width=4"])])
def test_weights_of_another_network_are_refused(recipe, changes):
    with pytest.raises(CinesrError, match="To fine-tune them"):
        read_recipe(recipe, changes, find_checkpoint())
