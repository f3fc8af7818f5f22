"""Reasons for images beside Grad-CAM, integrated gradients and occlusion, checked under fills that tellwhy never uses.

python benchmarks/image_reasons.py [resnet] [vit] [function] [xrays] [ultrasound]

ROWS limits the images, and SLOW_PEERS those that also get integrated gradients and occlusion. VALIDATE=1 uses
validation rows of the scans. Each section also draws our evidence beside Grad-CAM's, under
benchmarks/work.
"""

import logging
import os
import sys
import warnings

import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients, LayerGradCam, Occlusion
from harness import DATA, WORK, mean, show, timed
from PIL import Image, ImageFilter
from sklearn.metrics import roc_auc_score
from torch import nn

import tellwhy
from tellwhy.modalities.image import fills
from tellwhy.modalities.image.forms import resized

VALIDATE, ROWS = bool(os.environ.get("VALIDATE")), int(os.environ.get("ROWS", 0))
SLOW_PEERS = int(os.environ.get("SLOW_PEERS", 8))
GRID = 16
SIZES = [3, 5, 8, 10, 12, 15, 18, 22, 26, 31, 38, 46, 56, 68, 84, 104, 128, 160, 200, 256]


def mixed(image, mask, fill):
    kept = Image.fromarray(mask.reshape(GRID, GRID)).resize(image.size, Image.Resampling.NEAREST)
    return Image.composite(image, fill, kept)


def blurred(image):
    return image.filter(ImageFilter.GaussianBlur(image.width / 8))


def unseen_fills(image, others):
    """A Gaussian blur, the image's own pixels shuffled, and two other images, blurred."""
    pixels = np.asarray(image)
    shuffled = np.random.default_rng(0).permutation(pixels.reshape(-1, *pixels.shape[2:])).reshape(pixels.shape)
    return [blurred(image), Image.fromarray(shuffled), *(blurred(other.resize(image.size)) for other in others)]


def ranks(values):
    """[n, 256] each patch's place, from maps at any resolution."""
    values = nn.functional.interpolate(values.detach().float().sum(1, keepdim=True), 4 * GRID, mode="bilinear")
    return (-nn.functional.adaptive_avg_pool2d(values, GRID).flatten(1)).argsort(1).argsort(1).numpy()


def draw(name, images, *columns):
    """A row of tiles for each image: itself, and then each method's evidence, with the rest darkened."""
    sheet = Image.new("RGB", (4 * 128 * (len(columns) + 1), 128 * 5))
    for at, (image, *masks) in enumerate(list(zip(images, *columns, strict=True))[:20]):
        image = image.convert("RGB").resize((128, 128))
        for place, tile in enumerate([image, *(mixed(image, mask, image.point(lambda v: v // 4)) for mask in masks)]):
            sheet.paste(tile, (128 * (at % 4 * (len(columns) + 1) + place), 128 * (at // 4)))
    WORK.mkdir(exist_ok=True)
    sheet.save(WORK / f"{name}.png")


def photographs():
    """Their middle squares, of which the networks see all, so that areas are shares of what a network sees."""
    images = [Image.open(path).convert("RGB") for path in sorted((DATA / "photos").glob("*.jpg"))]
    squares = []
    for image in images:
        side = 0.875 * min(image.size)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        squares.append(image.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side)))
    return squares


class Logits(nn.Module):
    """It counts its passes, and a backward pass as two."""

    def __init__(self, name):
        from transformers import AutoImageProcessor, AutoModelForImageClassification

        super().__init__()
        self.network, self.passes = (
            AutoModelForImageClassification.from_pretrained(name).eval().requires_grad_(False),
            0,
        )
        processor = AutoImageProcessor.from_pretrained(name)
        self.mean, self.deviation = (
            torch.tensor(one)[:, None, None] for one in (processor.image_mean, processor.image_std)
        )

    def preprocess(self, image):
        return (torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255 - self.mean) / self.deviation

    def forward(self, x):
        self.passes += len(x) * (3 if x.requires_grad else 1)
        return self.network(x).logits

    @torch.no_grad()
    def of(self, images):
        return self(torch.stack(list(map(self.preprocess, images))))


def smallest(model, image, decided, places):
    """The fewest of a peer's best patches that keep the class under the fills of tellwhy's own search."""
    values = np.asarray(image, np.float32)
    made = (resized(fill(values, (GRID, GRID)), *values.shape[:2]) for fill in fills.FOR_SEARCH.values())
    searched, (low, high) = [Image.fromarray(np.rint(one).astype(np.uint8)) for one in made], (-1, len(SIZES) - 1)
    while high - low > 1:
        mask = places < SIZES[middle := (low + high) // 2]
        holds = all(model.of([mixed(image, mask, fill)]).argmax() == decided for fill in searched)
        low, high = (low, middle) if holds else (middle, high)
    return places < SIZES[high]


def on_photographs(name, model, teacher, peers, rows):
    every = photographs()
    images, results, masks = every[: ROWS or rows], {}, {}
    explainer = tellwhy.Explainer(teacher, every, preprocess=model.preprocess, logits=True)
    for at, image in enumerate(images):
        model.passes = 0
        with timed() as clock:
            found = explainer.explain([image])
        record, x = found[0], model.preprocess(image)[None].requires_grad_()
        costs, decided = {"ours": (model.passes, clock.cpu)}, record["prediction"]
        masks.setdefault("ours", []).append(found.masks()[0])
        for peer, attribute in list(peers.items())[: None if at < SLOW_PEERS else 1]:
            model.passes = 0
            with timed() as clock:
                places = ranks(attribute(x, decided))[0]
                masks.setdefault(peer, []).append(smallest(model, image, decided, places))
            costs[peer] = model.passes, clock.cpu
        unseen = unseen_fills(image, [every[at - 1], every[at - 2]])
        for method, (passes, seconds) in costs.items():
            mask = masks[method][-1]
            holds = (model.of([mixed(image, mask, fill) for fill in unseen]).argmax(1) == decided).float().mean()
            figures = {"area": mask.mean(), "holds": holds.item(), "passes": passes, "seconds": seconds}
            ours = {"printed": record["holds"], "regions": len(record["regions"])}
            results.setdefault(method, []).append(figures | (ours if method == "ours" else {}))
        print(
            at,
            {method: [round(float(some[-1][key]), 2) for key in ("area", "holds")] for method, some in results.items()},
            file=sys.stderr,
        )
    for method, some in results.items():
        table, ours = pd.DataFrame(some), pd.DataFrame(results["ours"][: len(some)])
        figures = {key: mean(table[key]) for key in table} | {"most_passes": table["passes"].max()}
        show(
            f"{name}: {method}",
            rows=len(table),
            median_area=table["area"].median(),
            ours_there=ours["area"].median(),
            **figures,
        )
    draw(name, images, *list(masks.values())[:2])


def slow_peers(model):
    return {
        "integrated gradients": lambda x, target: IntegratedGradients(model).attribute(
            x, target=target, n_steps=16, internal_batch_size=2
        ),
        "occlusion": lambda x, target: Occlusion(model).attribute(x.detach(), (3, 56, 56), (3, 28, 28), target=target),
    }


def resnet():
    model = Logits("microsoft/resnet-50")
    cam = LayerGradCam(model, model.network.resnet.encoder.stages[-1])
    on_photographs("resnet", model, model, {"Grad-CAM": cam.attribute} | slow_peers(model), 38)


def vit():
    model = Logits("google/vit-base-patch16-224")
    layer = [part for name, part in model.named_modules() if name.endswith("layernorm_before")][-1]

    def grad_cam(x, target):
        """On the tokens before the last attention, as is usual for a vision transformer."""
        seen = []
        with layer.register_forward_hook(lambda part, inputs, output: seen.append(output)):
            (gradient,) = torch.autograd.grad(model(x)[0, target], seen)
        return (seen[0][0, 1:] @ gradient[0, 1:].mean(0)).reshape(1, 1, 14, 14)

    on_photographs("vit", model, model, {"Grad-CAM": grad_cam} | slow_peers(model), 12)


def function():
    """ResNet-18 behind a function, which hides its gradients."""
    model = Logits("microsoft/resnet-18")
    cam = LayerGradCam(model, model.network.resnet.encoder.stages[-1])
    on_photographs("function", model, lambda x: model(x).numpy(), {"Grad-CAM": cam.attribute}, 12)


def preprocess(picture):
    return torch.from_numpy(np.asarray(picture.convert("L").resize((64, 64)), np.float32))[None] / 64 - 2


def cnn(pictures, labels, name="cnn", seed=0):
    def block(before, after):
        return nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)

    torch.manual_seed(seed)
    network = nn.Sequential(*block(1, 8), *block(8, 16), *block(16, 32), *block(32, 32)[:3])
    network = network.extend(
        [nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2)]
    )
    if not (path := WORK / f"{name}.pt").exists():
        x, y = torch.stack(list(map(preprocess, pictures))), torch.tensor(labels).long()
        optimiser = torch.optim.AdamW(network.to(memory_format=torch.channels_last).parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=900)
        for batch in torch.randint(len(x), (900, 48)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
            optimiser.step()
            schedule.step()
        WORK.mkdir(exist_ok=True)
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path))
    return network.eval()


def on_scans(name, frame, folder, labels, lesions=None):
    """Each peer's best patches are as many as ours in that image. The rows are those where ours keeps any."""
    order = np.random.default_rng(0).permutation(len(frame))
    train, rows = (order[frame["split"].to_numpy()[order] == part] for part in ("train", "val" if VALIDATE else "test"))
    images = [Image.open(folder / path).convert("L") for path in frame["image"]]
    background = [images[row] for row in train]
    network = cnn(background, labels[train], "cnn" if name == "xrays" else name)

    @torch.no_grad()
    def outputs(some):
        return network(torch.stack(list(map(preprocess, some))))

    show(name, auroc=roc_auc_score(labels[rows], outputs([images[row] for row in rows]).softmax(1)[:, 1]))
    rows = rows[: ROWS or 60]
    with timed() as clock:
        found = tellwhy.explain(
            [images[row] for row in rows], network, preprocess=preprocess, background=background[:256]
        )
    ours = found.masks()
    printed = [np.mean([one[key] for one in found]) for key in ("holds", "flips", "holds_empty")]
    show(
        "ours",
        printed=printed,
        median_area=np.median(ours.mean(1)),
        empty=(~ours.any(1)).mean(),
        seconds=clock.cpu / len(rows),
    )
    rows, ours = rows[ours.any(1)], ours[ours.any(1)]
    own = [images[row] for row in rows]
    x, decided = torch.stack(list(map(preprocess, own))), outputs(own).argmax(1)
    gradients, middle = IntegratedGradients(network), torch.stack(list(map(preprocess, background[:256]))).mean(0, True)
    maps = {f"Grad-CAM, layer {at}": LayerGradCam(network, network[at]).attribute(x, decided) for at in (10, 14, 16)}
    for start, baseline in ("black", 0 * middle - 2), ("grey", 0 * middle), ("the mean image", middle):
        maps[f"integrated gradients from {start}"] = gradients.attribute(x, baseline, decided, n_steps=24)
    maps["occlusion"] = Occlusion(network).attribute(x, (1, 8, 8), (1, 8, 8), middle, decided)
    maps["random"] = torch.rand(len(x), 1, GRID, GRID, generator=torch.Generator().manual_seed(0))
    masks = {"ours": ours} | {peer: ranks(values) < ours.sum(1, keepdims=True) for peer, values in maps.items()}

    def figures(at, mask):
        others = background[256 + 12 * (at % 16) :][:12]
        tried = [*unseen_fills(own[at], others[:2]), *others]
        held, rest = (
            (outputs([mixed(own[at], part, fill) for fill in tried]).argmax(1) == decided[at]).numpy()
            for part in (mask, ~mask)
        )
        ways = {"neutral": slice(4), "blur": slice(1), "others": slice(4, None)}
        return {way: held[some].mean() for way, some in ways.items()} | {
            f"flips_{way}": 1 - rest[some].mean() for way, some in ways.items()
        }

    for method, some in masks.items():
        measured = pd.DataFrame([figures(at, mask) for at, mask in enumerate(some)]).mean().to_dict()
        if lesions is not None:  # Where there is one, and the network says so.
            found_it = labels[rows] & (decided.numpy() == 1)
            on = (some & lesions[rows])[found_it]
            measured |= {"touches": on.any(1).mean(), "inside": (on.sum(1) / some[found_it].sum(1)).mean()}
        show(f"  {method}", **measured)
    draw(name, own, ours, masks["Grad-CAM, layer 16"])


def xrays():
    frame = pd.read_csv(DATA / "cxr/labels.csv")
    on_scans("xrays", frame, DATA / "cxr", frame["finding"].to_numpy() == "cardiomegaly")


def ultrasound():
    """A patch is on a lesion if a quarter of it is."""
    frame, outlines = pd.read_csv(DATA / "breast/labels.csv"), np.load(DATA / "breast/masks.npz")["masks"] > 0
    lesions = outlines.reshape(len(frame), GRID, -1, GRID, outlines.shape[2] // GRID).mean((2, 4)) >= 0.25
    on_scans("ultrasound", frame, DATA / "breast", frame["lesion"].to_numpy() == "yes", lesions.reshape(len(frame), -1))


if __name__ == "__main__":
    logging.getLogger("tellwhy").setLevel("ERROR")
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["resnet"]:
        globals()[part]()
