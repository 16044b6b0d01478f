"""Networks of frozen convolutions, whose images are kept with their channels last."""

import copy
import random

import pytest
import torch
from cases import check_sizes, sample
from comparison import assert_matches
from torch import nn
from torch.nn import functional as F

import partita


def compile_frozen(model, target="host", **options):
    return partita.compile(model.eval(), target=target, freeze=True, strict=True, **options)


def check(model, *images, **options):
    wide = copy.deepcopy(model).double().eval()
    with torch.no_grad():
        expected = [x.to(images[0].dtype) for x in wide(*(image.double() for image in images))]
        assert_matches(compile_frozen(model, **options)(*images), expected)


class Each(nn.ModuleList):
    def forward(self, *images):
        return [layer(image) for layer, image in zip(self, images)]


def random_convolution(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    # Runs of taps that are too short to read in place, odd, and longer than a block.
    channels = rng.choice([1, 3, 16, 19, 32, 271][: 6 if rank < 3 else 4])

    def per_dimension(*choices):
        return tuple(rng.choice(choices) for _ in range(rank))

    window, dilation = per_dimension(1, 2, 3, 3, 5), per_dimension(1, 1, 1, 2)
    groups = rng.choice([1, 1, 1, 3])
    layer = getattr(nn, f"Conv{rank}d")(
        groups * channels,
        groups * rng.choice([16, 35, 64, 70]),
        window,
        stride=per_dimension(1, 1, 2, 3),
        padding=per_dimension(0, 0, 1, 2),
        dilation=dilation,
        groups=groups,
        bias=rng.random() < 0.5,
    )
    pixels = [(taps - 1) * step + rng.choice([1, 2, 7, 12]) for taps, step in zip(window, dilation)]
    return layer, sample(rng.choice([1, 2]), groups * channels, *pixels)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_random_convolutions(dtype):
    rng = random.Random(str(dtype))
    layers, images = zip(
        *(random_convolution(rng) for _ in range(20 if dtype.itemsize == 4 else 5))
    )
    check(Each(layers).to(dtype), *(image.to(dtype) for image in images))


def test_three_by_three_convolutions():
    rng, layers, images = random.Random(0), [], []
    for batch, height, width in [(1, 8, 8), (2, 7, 9), (3, 1, 14), (1, 13, 6), (16, 2, 1)]:
        padding = [rng.randint(0 if side > 2 else 1, 2) for side in (height, width)]
        channels, features = rng.choice([64, 67, 96]), rng.choice([64, 81])
        convolution = nn.Conv2d(channels, features, 3, padding=padding)
        layers.append(nn.Sequential(convolution, nn.ReLU(), nn.Conv2d(features, 64, 3, padding=1)))
        images.append(sample(batch, channels, height, width))
    check(Each(layers), *images, device_map={"": 0, "1.2": 1})


def test_an_extreme_pixel_reaches_only_the_results_that_weigh_it():
    image, layer = sample(1, 64, 9, 10), nn.Conv2d(64, 64, 3, padding=1)
    image[0, 5, 3, 4], image[0, 6, 7, 8], image[0, 7, 7, 1] = torch.nan, torch.inf, 1e9
    layer.weight.data[:, 7, 1, 1] = 0
    check(Each([layer]), image)


@torch.no_grad()
def test_filters_that_fit_a_limit_stay_resident(target):
    model = nn.Sequential(*(nn.Conv2d(64, 64, 3, padding=1) for _ in range(4)))
    limits, image = {0: "400KiB", 1: "400KiB"}, sample(1, 64, 8, 8)
    expected = model(image)
    compiled = compile_frozen(model, target, device_map="auto", max_memory=limits)
    assert_matches(compiled(image), expected)
    held = sum(device.weight_bytes for device in compiled.report().devices)
    assert held == sum(weight.nbytes for weight in model.parameters())


@torch.no_grad()
def test_a_batch_of_narrow_matrices_is_not_padded():
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(sample(32, 64, 1))

        def forward(self, x):
            return x @ self.weight

    model, x = Heads(), sample(32, 2, 64)
    compiled = compile_frozen(model)
    assert_matches(compiled(x), model(x))
    assert compiled.report().devices[0].weight_bytes == model.weight.nbytes


class Network(nn.Module):
    """Has each op that passes the layout on, and several that end it."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 24, 3, 2, 1), nn.BatchNorm2d(24), nn.SiLU())
        self.depthwise = nn.Conv2d(24, 24, 3, padding=1, groups=24)
        self.squeeze = nn.Conv2d(24, 24, 1)
        self.joined = nn.Conv2d(40, 32, 3, padding=1)
        self.grouped = nn.Conv2d(32, 32, 3, padding=1, groups=4)
        self.norm, self.linear = nn.GroupNorm(4, 32), nn.Linear(32, 32)
        self.last = nn.Conv2d(32, 16, 1, stride=2)

    def forward(self, image):
        x = F.max_pool2d(self.stem(image), 3, 2, 1)
        x = x + self.depthwise(x) * self.squeeze(x.mean((2, 3), keepdim=True)).sigmoid()
        x = self.joined(torch.cat([x, F.pad(x[:, 4:20, 1:], (0, 0, 0, 1), value=0.5)], 1))
        y = self.norm(self.grouped(x)) + self.linear(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        z = self.last(F.interpolate(y + x, scale_factor=2))
        return [z, F.avg_pool2d(z, 2), z.amax(1), z.flatten(2).mT, z.sum((2, 3)), z.sum(0), x]


def test_ops_between_convolutions():
    check(Network(), sample(2, 3, 29, 22))


@pytest.mark.usefixtures("avx2_cpu")
def test_on_avx2():
    check(Network(), sample(1, 3, 21, 30))


def test_on_a_gpu(gpu_target):
    check(Network(), sample(2, 3, 29, 22), target=gpu_target)
    rng = random.Random(0)
    layers, images = zip(*(random_convolution(rng) for _ in range(6)))
    check(Each(layers).half(), *(image.half() for image in images), target=gpu_target)


def test_images_cross_devices():
    last = ("grouped", "norm", "linear", "last")
    device_map = {name: int(name in last) for name, _ in Network().named_children()}
    check(Network(), sample(1, 3, 20, 20), device_map=device_map)


def test_images_of_symbolic_size():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 20, 3, stride=2)
    )
    sizes = [(3, 12, 17), (2, 31, 10), (5, 10, 11)]
    check_sizes(model, "host", lambda s: [sample(s[0], 3, *s[1:])], sizes, freeze=True)
