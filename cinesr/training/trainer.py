"""The training loop. A killed run goes on from its last epoch, to the same weights."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.optim import Optimizer

from cinesr.errors import CinesrError
from cinesr.models.architectures import build_network, save_network
from cinesr.models.checkpoint import Card
from cinesr.models.devices import autocast, choose_device, fast_precision
from cinesr.training import progress
from cinesr.training.corpus import read_corpora
from cinesr.training.method import Method
from cinesr.training.octave import OctaveMethod
from cinesr.training.progress import Epoch
from cinesr.training.recipe import Recipe

METHODS: dict[str, type[Method]] = {"octave": OctaveMethod}
MODEL = "model.safetensors"


def train(
    recipe: Recipe,
    data: Path,
    out: Path,
    device_name: str = "auto",
    on_step: Callable[[int], None] = lambda step: None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> Path:
    """Trains on the cines in `data`, and returns the checkpoint, which is in `out`."""
    device = choose_device(device_name)
    torch.manual_seed(recipe.seed)
    network = build_network(recipe.architecture, recipe.network).to(device)
    method = METHODS[recipe.architecture](recipe, network, *read_corpora(data), device)
    optimizers = method.optimizers()
    out.mkdir(parents=True, exist_ok=True)
    history = progress.restore_state(out, recipe, network, optimizers)

    for epoch in range(len(history), recipe.epochs):
        started = time.monotonic()
        steps = range(epoch * recipe.steps_per_epoch, (epoch + 1) * recipe.steps_per_epoch)
        total = 0.0
        for step in steps:
            total += _learn(method, optimizers, step)
            on_step(step + 1)
        with torch.no_grad():
            validation = method.validate()
        seconds = time.monotonic() - started
        history.append(Epoch(epoch + 1, total / len(steps), validation.gain_db, seconds))
        card = Card(
            architecture=recipe.architecture,
            options=recipe.network,
            training_steps=steps.stop,
            training_seconds=sum(each.seconds for each in history),
        )
        save_network(network, card, out / MODEL)
        progress.save_state(out, recipe, history, network, optimizers)
        progress.draw_curves(out, history)
        progress.draw_samples(out, validation.samples)
        on_epoch(history[-1])
    return out / MODEL


def _learn(method: Method, optimizers: list[Optimizer], step: int) -> float:
    # Gradients underflow in float16, so a GPU trains in bfloat16, or else in float32.
    precision = fast_precision(method.device)
    if precision == torch.float16:
        precision = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32
    with autocast(method.device, precision):
        loss = method.loss(step)
    loss.backward()
    if not torch.nn.utils.clip_grad_norm_(method.network.parameters(), 1.0).isfinite():
        raise CinesrError(f"Training diverged at step {step}; lower the recipe's learning_rate.")
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"] * method.pace(step)
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()
