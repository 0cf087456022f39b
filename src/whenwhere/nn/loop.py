"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from whenwhere.errors import WhenwhereError
from whenwhere.model import Model, Run, check_device, setting
from whenwhere.util.resources import cores

_EXPLOSION = 1000  # a loss this many times its first value is not coming back


class Trainable(Model):
    """The settings of every model that is trained by gradient descent."""

    dim: int = setting(128, "Width of the embeddings.", ge=1, le=4096)
    epochs: int = setting(200, "The most passes over the events.", ge=1)
    lr: float = setting(0.05, "Adam's learning rate for embeddings.", search=(0.003, 0.3), gt=0)
    weight_lr: float = setting(
        0.003, "Adam's learning rate for other weights.", search=(3e-4, 0.03), gt=0
    )
    decay: float = setting(0.8, "Decoupled weight decay of embeddings.", search=(0.0, 1.5), ge=0)
    averaging: float = setting(
        0.85,
        "Checkpoints use a running mean of the weights with this memory per epoch.",
        ge=0,
        lt=1,
    )
    check_every: int = setting(10, "Epochs between checkpoints.", ge=1)
    patience: int = setting(
        3, "Checkpoints without a gain before stopping; 0 trains to the end.", ge=0
    )

    def stops_after(self) -> int:
        return self.patience


def choose_device(name: str) -> torch.device:
    check_device(name)
    if name == "cuda" and not torch.cuda.is_available():
        raise WhenwhereError(
            "device='cuda' was asked for, but PyTorch finds no GPU. Use 'cpu' or 'auto'."
        )
    torch.set_num_threads(min(torch.get_num_threads(), cores()))  # it counts the host's cores
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.init()
    return torch.device("cuda")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch for a while, and leave the caller's own random numbers as they were."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def _mixed_precision(on_gpu: bool) -> Iterator[None]:
    """On a GPU, dense products take 10-bit mantissas (TF32) and add in 32 bits."""
    products = torch.backends.cuda.matmul
    before = products.fp32_precision
    products.fp32_precision = "tf32" if on_gpu else before
    try:
        yield
    finally:
        products.fp32_precision = before


def optimise(
    settings: Trainable, network: nn.Module, epoch: Callable[[], Iterator[Tensor]], run: Run
) -> Iterator[None]:
    """Take a step for each loss that `epoch()` yields, pausing at each checkpoint.

    Parameters with "embedding" in their name learn at `lr`, the others at `weight_lr`.
    """
    named = list(network.named_parameters())
    embeddings = [parameter for name, parameter in named if "embedding" in name]
    weights = [parameter for name, parameter in named if "embedding" not in name]
    groups = [
        {"params": embeddings, "lr": settings.lr, "weight_decay": settings.decay},
        {"params": weights, "lr": settings.weight_lr, "weight_decay": 0},
    ]
    # A mean over millions of edges has gradients that the usual epsilon, 1e-8, would swamp.
    optimiser = torch.optim.AdamW(groups, eps=1e-12, fused=True)
    means, limit = [parameter.detach().clone() for _, parameter in named], math.inf
    for done in range(1, settings.epochs + 1):
        network.train()
        with seeded(run.seed * 1_000_003 + done), _mixed_precision(embeddings[0].is_cuda):
            for loss in epoch():
                value = loss.item()
                if not abs(value) < limit:
                    raise diverged(settings, f"the loss reached {value:.3g} in epoch {done}")
                if limit == math.inf:
                    limit = _EXPLOSION * max(abs(value), 1)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
        # Large steps swing around the best weights, so their mean beats any one of them. Its memory
        # starts short, or the first checkpoints would be mostly the start.
        memory = min(settings.averaging, (done - 1) / (done + 3))
        for mean, (_, parameter) in zip(means, named, strict=True):
            mean.lerp_(parameter.detach(), 1 - memory)
        run.report(done / settings.epochs)
        if done % settings.check_every == 0 or done == settings.epochs:
            if not all(p.detach().square().sum().isfinite() for p in network.parameters()):
                raise diverged(settings, f"the weights overflowed in epoch {done}")
            network.eval()
            latest = [parameter.data for _, parameter in named]
            _install(network, means)
            yield
            _install(network, latest)


def _install(network: nn.Module, values: list[Tensor]) -> None:
    for parameter, value in zip(network.parameters(), values, strict=True):
        parameter.data = value


def diverged(settings: Trainable, sign: str) -> WhenwhereError:
    return WhenwhereError(
        f"Training {settings.name} diverged: {sign}. Lower the learning rates "
        f"(lr={settings.lr:g}, weight_lr={settings.weight_lr:g})."
    )
