import json
import os
import subprocess
import sys

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from cinesr.errors import CinesrError
from cinesr.models.checkpoint import find_checkpoint
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom
from cinesr.training import trainer
from cinesr.training.distributed import ProcessGroup
from cinesr.training.methods import masutani, octave
from cinesr.training.methods.base import Validation
from cinesr.training.recipe import read_recipe
from tests.support.meta_device import as_on_a_gpu, aten
from tests.support.peers import free_port

TINY = ["epochs=2", "steps_per_epoch=2", "batch_size=2", "network.width=4"]
SRNET = [*TINY, "validation_frames=1", "patience=0", "learning_rate=0.01"]
RECIPES = {
    "default": TINY,
    "k-srnet": SRNET,
    "kt-unet": [*SRNET, "network.width=2", "steps_per_epoch=1"],
    "cascade": [*SRNET, "crop=32", "network.growth=2", "vgg_layers=['relu1_1']", "batch_size=1"],
}


class Stop(Exception):
    pass


def stop(epoch):
    raise Stop


def train(data, out, *changes, name="k-srnet", device="cpu", **hooks):
    return trainer.train(read_recipe(name, [*RECIPES[name], *changes]), data, out, device, **hooks)


def command(data, out, *changes):
    settings = [f"--set={change}" for change in [*SRNET, *changes]]
    return ["-m", "cinesr_cli", "train", "k-srnet", data, out, "--device=cpu", *settings]


def distance(first, second):
    first, second = load_file(first), load_file(second)
    return max(float((first[name] - second[name]).abs().max()) for name in first)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(octave, "VALIDATION_LOOPS", 2)


@pytest.fixture
def name(request):
    if request.param == "cascade":
        request.getfixturevalue("vgg_folder")
    return request.param


@pytest.fixture(scope="module")
def finished(patients, tmp_path_factory):
    return train(patients, tmp_path_factory.mktemp("run"))


def test_a_run_leaves_a_checkpoint_that_says_how_it_was_made_and_pictures(finished):
    card = load_model(finished, "cpu").checkpoint.card
    assert (card.architecture, card.options["factor"], card.training_steps) == ("k-srnet", 4, 4)
    assert card.recipe["learning_rate"] == 0.01
    history = json.loads(finished.with_name("history.json").read_text())
    assert card.training_cpu_seconds == sum(epoch["cpu_seconds"] for epoch in history) > 0
    for name in ("curves.png", "samples.png"):
        with Image.open(finished.with_name(name)) as picture:
            assert picture.entropy() > 0.1


def test_another_seed_gives_other_weights(finished, patients, tmp_path):
    assert distance(finished, train(patients, tmp_path, "seed=1")) > 0.01


@pytest.mark.parametrize("name", ["default", "kt-unet", "cascade"], indirect=True)
def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(name, patients, tmp_path):
    with pytest.raises(Stop):
        train(patients, tmp_path, name=name, on_epoch=stop)
    unbroken = train(patients, tmp_path / "unbroken", name=name)
    assert distance(unbroken, tmp_path / "model.safetensors") > 0
    epochs = []
    assert distance(unbroken, train(patients, tmp_path, name=name, on_epoch=epochs.append)) == 0
    assert [epoch.number for epoch in epochs] == [2]


def test_the_command_shows_progress_and_survives_a_kill(patients, tmp_path):
    changes = "epochs=3", "steps_per_epoch=10"
    arguments = [sys.executable, "-u", *command(patients, tmp_path, *changes)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline()
        process.kill()
    assert line.startswith("Epoch 1 of 3: loss")
    unbroken = train(patients, tmp_path / "unbroken", *changes)
    assert distance(unbroken, train(patients, tmp_path, *changes)) == 0


def torchrun(processes, *arguments):
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    run = subprocess.run([*launch, *arguments], env=loopback, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run


def test_no_process_group_outlives_its_team(tmp_path):
    (tmp_path / "join.py").write_text(
        "import weakref, torch\n"
        "from cinesr.training.distributed import join_process_group\n"
        "with join_process_group('cpu'):\n"
        "    group = weakref.ref(torch.distributed.group.WORLD)\n"
        "    torch.optim.AdamW(torch.nn.Linear(1, 1).parameters()).step()\n"
        "print(group())\n"
    )
    assert torchrun(1, tmp_path / "join.py").stdout == "None\n"


def test_two_processes_learn_from_the_mean_of_their_halves(patients, tmp_path, monkeypatch):
    run = torchrun(2, *command(patients, tmp_path / "two"))
    assert run.stdout.count("Epoch 2 of 2") == run.stdout.count("The model is") == 1

    loss = masutani.FourierMethod.loss

    def both_halves(method, step):
        whole, halves = method.recipe, []
        for rank in range(2):
            method.recipe = ProcessGroup(method.device, rank, 2).share_of(whole)
            halves.append(loss(method, step))
        method.recipe = whole
        assert halves[0] != halves[1]
        torch.clear_autocast_cache()
        return sum(halves) / 2

    monkeypatch.setattr(masutani.FourierMethod, "loss", both_halves)
    assert distance(tmp_path / "two/model.safetensors", train(patients, tmp_path / "one")) < 1e-4


def test_a_batch_that_cannot_be_shared_is_refused():
    with pytest.raises(CinesrError, match="3 processes cannot share a batch of 16"):
        ProcessGroup(torch.device("cpu"), 0, 3).share_of(read_recipe("k-unet"))


def test_early_stopping_keeps_the_best_epoch_and_stays_stopped(
    finished, patients, tmp_path, monkeypatch
):
    gains = [0.1, 0.5, 0.4, 0.3, 9]
    samples = torch.ones(1, 3, 4, 4)
    monkeypatch.setattr(
        masutani.FourierMethod, "validate", lambda _: Validation(gains.pop(0), samples)
    )
    for _ in range(2):
        assert distance(finished, train(patients, tmp_path, "epochs=25", "patience=2")) == 0
        assert gains == [9]


def test_an_epoch_covers_the_training_frames_unless_the_recipe_says(patients, tmp_path):
    model = train(patients, tmp_path, "epochs=1", "steps_per_epoch=0", "batch_size=3")
    assert find_checkpoint(model).card.training_steps == 6  # two patients of 8 frames


def test_a_folder_of_another_run_is_left_alone(finished, patients, tmp_path):
    before = finished.read_bytes()
    with pytest.raises(CinesrError, match="holds a run with other settings"):
        train(patients, finished.parent, "seed=1")
    for seed in (7, 8):
        Phantom(slices=1, phases=4, matrix=(32, 32), seed=seed).write(tmp_path)
    with pytest.raises(CinesrError, match="holds a run with other images"):
        train(tmp_path, finished.parent)
    assert finished.read_bytes() == before


def test_what_goes_wrong_is_said_plainly(patients, tmp_path):
    (tmp_path / "resume.safetensors").write_text("cut short")
    with pytest.raises(CinesrError, match="cannot be read; delete it"):
        train(patients, tmp_path)
    with pytest.raises(CinesrError, match=r"Cannot write to .*: Not a directory"):
        train(patients, tmp_path / "resume.safetensors/run")
    with pytest.raises(CinesrError, match=r"diverged .* lower the recipe's learning_rate"):
        train(patients, tmp_path / "run", "learning_rate=1e30", name="default")


# The meta device works out shapes in Python, which takes too long for the cascade's many layers.
@pytest.mark.parametrize("name", [name for name in RECIPES if name != "cascade"])
def test_training_and_validation_keep_to_their_device(name, patients, tmp_path):
    with as_on_a_gpu() as gpu:
        assert train(patients, tmp_path, "steps_per_epoch=1", name=name).exists()
    assert aten.convolution_backward in gpu.operations


@pytest.mark.cuda
@pytest.mark.parametrize("name", RECIPES, indirect=True)
def test_it_trains_on_a_gpu(name, patients, tmp_path):
    model = train(patients, tmp_path, name=name, device="cuda")
    assert all(each.isfinite().all() for each in load_model(model, "cpu").network.parameters())
