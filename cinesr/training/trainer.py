"""The training loop. A killed run goes on from its last epoch, to the same weights."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.optim import Optimizer

from cinesr.errors import CinesrError
from cinesr.models.checkpoint import Checkpoint, ModelCard, find_checkpoint
from cinesr.models.devices import autocast, fast_precision
from cinesr.models.registry import build_network, load_network, save_network
from cinesr.training import progress
from cinesr.training.comparison import compare_with_shipped
from cinesr.training.corpus import Corpus, read_corpora
from cinesr.training.distributed import ProcessGroup, join_process_group
from cinesr.training.methods.base import Method
from cinesr.training.methods.cascade import CascadeMethod
from cinesr.training.methods.masutani import FourierMethod
from cinesr.training.methods.octave import OctaveMethod
from cinesr.training.progress import Epoch
from cinesr.training.recipe import CascadeRecipe, FourierRecipe, Recipe

METHODS: dict[type[Recipe], type[Method]] = {
    Recipe: OctaveMethod,
    FourierRecipe: FourierMethod,
    CascadeRecipe: CascadeMethod,
}
MODEL = "model.safetensors"
UNCOMPARED = "uncompared.safetensors"
"""A fine-tuned model until it has been compared, so that a run that broke off leaves no MODEL."""
CHECK_EVERY = 50
"""Steps between looks at the loss. Each look waits for a GPU, which then waits for Python."""


def train(
    recipe: Recipe,
    data: Path,
    out: Path,
    device_name: str = "auto",
    on_step: Callable[[int, int], None] = lambda done, steps: None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    start: Checkpoint | None = None,
) -> Path:
    """Trains on the cines in `data`, and returns the checkpoint, which is in `out`.

    From `start` it fine-tunes, and ends by comparing the result with the shipped weights.
    """
    latest = out / (UNCOMPARED if start else MODEL)
    with join_process_group(device_name) as processes:
        training, validation = read_corpora(data)
        steps = recipe.steps_per_epoch or math.ceil(training.frames / recipe.batch_size)
        recipe = recipe.model_copy(update={"steps_per_epoch": steps})
        torch.manual_seed(recipe.seed)
        network = build_network(recipe.architecture, recipe.network).to(processes.device)
        if start:
            network.load_state_dict(load_network(start).state_dict())
        share = processes.share_of(recipe)
        method = METHODS[type(recipe)](share, network, training, validation, processes.device)
        optimizers = method.optimizers()
        identity = {
            "settings": recipe.model_dump_json(),
            "images": training.digest + validation.digest,
            "starting weights": start.sha256 if start else "",
        }
        run = progress.Run(out, identity, network, optimizers)

        history = run.restore()
        while len(history) < recipe.epochs and _epochs_since_best(history) < (
            recipe.patience or math.inf
        ):
            epoch, samples = _run_epoch(len(history), method, optimizers, processes, on_step)
            history.append(processes.broadcast(epoch))
            if processes.rank == 0:
                with run.writing():
                    if not recipe.patience or not _epochs_since_best(history):
                        save_network(network, _card(recipe, history, training, start), latest)
                    run.draw(history, samples)
                    run.save(history)
                on_epoch(history[-1])
    # Outside the process group, whose other processes would time out waiting.
    if start and processes.rank == 0:
        tuned = find_checkpoint(latest)
        comparison = compare_with_shipped(latest, validation, processes.device)
        with run.writing():
            card = tuned.card.model_copy(update={"comparison": comparison})
            save_network(load_network(tuned), card, out / MODEL)
    return out / MODEL


def _run_epoch(
    finished: int,
    method: Method,
    optimizers: list[Optimizer],
    processes: ProcessGroup,
    on_step: Callable[[int, int], None],
) -> tuple[Epoch, Tensor]:
    started, cpu_started = time.monotonic(), time.process_time()
    count, total = method.recipe.steps_per_epoch, torch.zeros((), device=method.device)
    steps = range(finished * count, (finished + 1) * count)
    for step in steps:
        total += _learn(method, optimizers, processes, step)
        if (step % CHECK_EVERY == 0 or step == steps[-1]) and not total.isfinite():
            raise CinesrError(
                f"Training diverged by step {step}; lower the recipe's learning_rate."
            )
        on_step(step + 1, method.recipe.steps)
    with torch.no_grad():
        validation = method.validate()
    seconds, cpu_seconds = time.monotonic() - started, time.process_time() - cpu_started
    epoch = Epoch(finished + 1, total.item() / count, validation.gain_db, seconds, cpu_seconds)
    return epoch, validation.samples


def _learn(
    method: Method, optimizers: list[Optimizer], processes: ProcessGroup, step: int
) -> Tensor:
    """Takes one step. Returns its loss, which is not finite if the gradient was not."""
    # Gradients underflow in float16, so a GPU trains in bfloat16, or else in float32.
    precision = fast_precision(method.device)
    if precision == torch.float16:
        precision = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32
    with autocast(method.device, precision):
        loss = method.loss(step)
    loss.backward()
    processes.average_gradients(method.network)
    norm = torch.nn.utils.clip_grad_norm_(method.network.parameters(), 1.0)
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"] * method.lr_factor(step)
        optimizer.step()
        optimizer.zero_grad()
    return loss.detach().where(norm.isfinite(), math.nan)


def _epochs_since_best(history: list[Epoch]) -> int:
    best = max(history, key=lambda epoch: epoch.validation_gain_db, default=None)
    return len(history) - best.number if best else 0


def _card(
    recipe: Recipe, history: list[Epoch], training: Corpus, start: Checkpoint | None
) -> ModelCard:
    earlier_patients = start.card.training_patients if start else ()
    return ModelCard(
        architecture=recipe.architecture,
        options=recipe.network,
        training_steps=len(history) * recipe.steps_per_epoch,
        training_seconds=sum(epoch.seconds for epoch in history),
        training_cpu_seconds=sum(epoch.cpu_seconds for epoch in history),
        recipe=recipe.model_dump(mode="json", exclude={"architecture", "network"}),
        training_patients=tuple(sorted({*training.fingerprints, *earlier_patients})),
        from_shipped=bool(start and (start.is_shipped or start.card.from_shipped)),
    )
