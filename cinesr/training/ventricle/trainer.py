"""The finder's training loop. A killed run goes on from its last epoch, to the same weights."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional
from torch.optim import AdamW, Muon, Optimizer

from cinesr.evaluation.finder.network import VentricleNet
from cinesr.models.devices import autocast, fast_precision
from cinesr.training.progress import Epoch, Run
from cinesr.training.ventricle.examples import draw_batch, read_labelled

EPOCHS = 32
STEPS_PER_EPOCH = 250
BATCH_SIZE = 16
LEARNING_RATE = 0.012
WEIGHTS = "ventricle.safetensors"


def train_finder(
    data: Path,
    out: Path,
    epochs: int = EPOCHS,
    steps_per_epoch: int = STEPS_PER_EPOCH,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> Path:
    """Trains on the processor for a fixed length, and returns the weights, which are in `out`."""
    stills, empty = read_labelled(data)
    torch.manual_seed(0)
    network, device = VentricleNet(), torch.device("cpu")
    kernels = [each for each in network.parameters() if each.ndim == 2]
    others = [each for each in network.parameters() if each.ndim != 2]
    optimizers: list[Optimizer] = [
        Muon(kernels, LEARNING_RATE, weight_decay=0.05, momentum=0.9),
        AdamW(others, LEARNING_RATE / 2, betas=(0.9, 0.99), weight_decay=0),
    ]
    steps = epochs * steps_per_epoch
    identity = {"settings": f"{epochs} x {steps_per_epoch}", "images": str(len(stills))}
    run = Run(out, identity, network, optimizers)
    history = run.restore()
    while (done := len(history)) < epochs:
        started, cpu_started, losses = time.monotonic(), time.process_time(), []
        for step in range(done * steps_per_epoch, (done + 1) * steps_per_epoch):
            images, *labels = draw_batch(stills, empty, BATCH_SIZE, np.random.default_rng(step))
            with autocast(device, fast_precision(device)):
                logits = network(images)
            loss = _loss(logits, *labels)
            loss.backward()
            losses.append(loss.item())
            lr_factor = min((step + 1) / 40, 1, (1 - step / steps) / 0.7)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * lr_factor
                optimizer.step()
                optimizer.zero_grad()
        seconds, cpu_seconds = time.monotonic() - started, time.process_time() - cpu_started
        # Nothing is validated, so that the validation patient can check the result.
        history.append(Epoch(done + 1, float(np.mean(losses)), np.nan, seconds, cpu_seconds))
        with run.writing():
            weights = {name: value.half() for name, value in network.state_dict().items()}
            (out / WEIGHTS).write_bytes(save(weights))
            run.save(history)
        on_epoch(history[-1])
    return out / WEIGHTS


def _loss(logits: Tensor, masks: Tensor, is_outlined: Tensor) -> Tensor:
    """Cross-entropy and soft Dice, which makes a small apex count as much as a large base."""
    targets = masks[:, None].expand_as(logits)
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    chances = logits.sigmoid()
    overlap, total = (chances * targets).sum((2, 3)), (chances + targets).sum((2, 3))
    losses = 8 * entropy.mean((2, 3)) + 1 - (2 * overlap + 30) / (total + 30)
    return (losses[:, 0] * is_outlined + losses[:, 1]).mean()
