"""What each input does for a small nucleus classifier on laboratories that it has not seen.

A three-layer network says of each pixel whether it lies in a nucleus. The MoNuSeg crops are split
into four folds by laboratory; each fold is tested with a network trained on the other three. Every
image is fitted alone, with the blood that was added to it. Needs torch. Set OMP_NUM_THREADS=1.
"""

import logging
import sys
from itertools import count, islice

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

import wsiproc
from benchmarks.common import data_folder, print_table
from tests.measures.public_data import read_rgb, read_target

INPUTS = {
    "original colours": {},
    "augmented": {"augment": True},
    "concentrations": {"outputs": "concentrations"},
    "concentrations, blood off": {"outputs": "concentrations", "blood": "off"},
    "normalised": {"normalize": True},
    "normalised, blood off": {"normalize": True, "blood": "off"},
    "normalised and augmented": {"normalize": True, "augment": True},
}
FOLDS, SEEDS = 4, 3
STEPS, BATCH, WIDTH = 300, 12, 8
TRAINING_SIZE, TEST_SIZE = 40, 250
#: An image is this wide, and blood is appended to it in half as many columns.
SIDE = 500


def read_images(data):
    """The images, their nuclei, and their folds. A TCGA name's second part is the laboratory."""
    paths = sorted([*data.glob("he/clean/*.png"), *data.glob("he/some_blood/*.png")])
    _, laboratories = np.unique([path.stem.split("-")[1] for path in paths], return_inverse=True)
    nuclei = [read_rgb(data / "he/nuclei" / path.name).any(axis=-1) for path in paths]
    return [read_rgb(path) for path in paths], np.array(nuclei), laboratories % FOLDS


def with_blood(images, path):
    blood = read_rgb(path)[:, : SIDE // 2]
    return [np.hstack([rgb, blood]) for rgb in images]


def labelled_tiles(images, nuclei, size, options):
    """Every tile as channels first, with its mask of nuclei. Added blood holds none."""
    masks = np.pad(nuclei, [(0, 0), (0, 0), (0, SIDE)]).astype(np.float32)

    def pair(item):
        slide, x, y = item["slide"], item["x"], item["y"]
        pixels = item[options.get("outputs", "rgb")].astype(np.float32)
        return pixels.transpose(2, 0, 1), masks[slide, None, y : y + size, x : x + size]

    return wsiproc.tiles(images, size, min_tissue=0, transform=pair, workers=1, **options)


def train(tiles, slides, seed):
    torch.manual_seed(seed)
    chosen = Subset(tiles, np.flatnonzero(np.isin(tiles.table["slide"], slides)))
    network = nn.Sequential(
        # Standardises each channel by the training set, so no input gains from its units.
        nn.BatchNorm2d(len(tiles[0][0]), momentum=None, affine=False),
        nn.Conv2d(len(tiles[0][0]), WIDTH, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(WIDTH, WIDTH, 3, padding=2, dilation=2),
        nn.ReLU(),
        nn.Conv2d(WIDTH, 1, 3, padding=4, dilation=4),
    )
    network.to(memory_format=torch.channels_last)  # As the tiles are, and faster on a CPU.
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=STEPS)

    def batches():
        for epoch in count():
            tiles.set_epoch(seed * STEPS + epoch)
            yield from DataLoader(chosen, BATCH, shuffle=True, drop_last=True)

    for pixels, masks in islice(batches(), STEPS):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(pixels), masks).backward()
        optimizer.step()
        schedule.step()
    return network.eval()


@torch.no_grad()
def judge(network, tiles, slide):
    """The Dice score on the image's own tissue, and the share of added blood called nucleus."""
    rows = np.flatnonzero(tiles.table["slide"] == slide)
    pixels, masks = next(iter(DataLoader(Subset(tiles, rows), len(rows))))
    found, is_blood = (network(pixels) > 0).numpy(), tiles.table["x"][rows] >= SIDE
    ours, theirs = found[~is_blood], masks.numpy()[~is_blood] > 0
    dice = 2 * np.sum(ours & theirs) / (ours.sum() + theirs.sum())
    return dice, found[is_blood].mean() if is_blood.any() else np.nan


def scores(data, options):
    """`(3 trials, SEEDS, images, 2)`: no blood; blood in the test alone; blood in both."""
    images, nuclei, folds = read_images(data)
    if options.get("normalize"):
        options = options | {"target": read_target(data)}
    plain = options | {"augment": False}
    # Training and test get blood from different slides, so that neither can be learnt by heart.
    loose, dense = (with_blood(images, data / f"blood/pure/{n}.png") for n in ("loose", "dense"))
    training = [labelled_tiles(x, nuclei, TRAINING_SIZE, options) for x in (images, loose)]
    clean, bloody = (labelled_tiles(x, nuclei, TEST_SIZE, plain) for x in (images, dense))
    found = np.empty((3, SEEDS, len(images), 2))
    for seed, fold in np.ndindex(SEEDS, FOLDS):
        naive, used_to_it = (train(x, np.flatnonzero(folds != fold), seed) for x in training)
        for slide in np.flatnonzero(folds == fold):
            trials = (naive, clean), (naive, bloody), (used_to_it, bloody)
            found[:, seed, slide] = [judge(network, tiles, slide) for network, tiles in trials]
    return found


def cells(found):
    for trial, (dice, false) in enumerate(np.moveaxis(found, -1, 1)):
        yield f"{dice.mean():.3f} ± {dice.mean(axis=1).std(ddof=1):.3f}"
        median, worst = np.percentile(dice.mean(axis=0), (50, 0))
        yield f"{false.mean():.1%}" if trial else f"{median:.3f}, {worst:.3f}"


def main():
    torch.set_num_threads(1)
    logging.getLogger("wsiproc").setLevel(logging.ERROR)
    rows = [(name, *cells(scores(data_folder(), INPUTS[name]))) for name in sys.argv[1:] or INPUTS]
    header = (
        *("input", "no blood", "median and worst image"),
        *("blood in test", "blood called nucleus", "blood in both", "blood called nucleus"),
    )
    print_table(f"Dice on unseen laboratories: mean ± deviation over {SEEDS} seeds", header, rows)


if __name__ == "__main__":
    main()
