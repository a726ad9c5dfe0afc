"""Small generated data sets in the official layouts. An image's colour tells its class."""

import pickle

import numpy as np
import openpyxl
from PIL import Image

COLOURS = [(220, 30, 30), (220, 200, 30), (30, 30, 220), (30, 200, 220)]
CLASSES = np.arange(24) % 4


def pixels(number, side=32):
    noise = np.random.default_rng(number).integers(-25, 25, (side, side, 3))
    return (noise + COLOURS[number % 4]).astype(np.uint8)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, int):
        Image.fromarray(pixels(content)).save(path)
    else:
        path.write_text("".join(f"{line}\r\n" for line in content))


def write_cifar100(folder):
    folder = folder / "cifar-100-python"
    folder.mkdir(parents=True)
    batch = {
        "data": np.stack([pixels(n).transpose(2, 0, 1).flatten() for n in range(len(CLASSES))]),
        "fine_labels": CLASSES.tolist(),
        "coarse_labels": (CLASSES // 2).tolist(),
    }
    meta = {"fine_label_names": list("abcd"), "coarse_label_names": ["warm", "cold"]}
    for name, content in (("train", batch), ("test", batch), ("meta", meta)):
        (folder / name).write_bytes(pickle.dumps(content, 2))


def write_awa(folder):
    folder, classes = folder / "Animals_with_Attributes2", ["fox", "grizzly+bear", "seal", "ox"]
    write(folder / "classes.txt", [f"{n + 1:6}\t{name}" for n, name in enumerate(classes)])
    write(folder / "predicates.txt", ["     1\twarm", "     2\tgreenish"])
    write(folder / "predicate-matrix-binary.txt", ["1 0", "1 1", "0 0", "0 1"])
    for number in range(40):
        write(folder / f"JPEGImages/{classes[number % 4]}/x_{number}.jpg", number)


def write_sun397(folder):
    scenes = ["/a/abbey", "/b/bakery/shop", "/b/beach", "/c/canal/urban"]
    book = openpyxl.Workbook()
    book.active.title = "SUN397"
    book.active.append([None, "superordinate-level", None, None, "basic-level"])
    coarse = ["indoor", "outdoor, natural", "outdoor, man-made"]
    book.active.append(["category", *coarse, "historical", "shopping", "water, ice, snow"])
    for scene, marks in zip(scenes, ["001100", "100010", "010001", "011001"], strict=True):
        book.active.append([f"'{scene}'", *map(int, marks)])
    (folder / "hierarchy_three_levels").mkdir(parents=True)
    book.save(folder / "hierarchy_three_levels/three_levels.xlsx")
    names = [f"{scenes[scene]}/sun_{n}.jpg" for n, scene in enumerate(CLASSES)]
    for number, name in enumerate(names):
        write(folder / f"SUN397{name}", number)
    for split in ("Training", "Testing"):
        write(folder / f"Partitions/{split}_01.txt", names)


def write_nuswide(folder):
    write(folder / "Concepts81.txt", ["sky", "fire"])
    write(folder / "NUS_WID_Tags/TagList1k.txt", ["red", "yellow", "blue", "sky"])
    write(folder / "Groups/GroupList.txt", ["vivid", "pale"])
    for number in range(len(CLASSES)):
        write(folder / f"Flickr/actor/{number}.jpg", number)
    for split in ("Train", "Test"):
        names = [f"actor\\{number}.jpg" for number in range(len(CLASSES))]
        write(folder / f"ImageList/{split}Imagelist.txt", names)
        tags = ["".join(f"{int(tag == colour)}\t" for tag in range(4)) for colour in CLASSES]
        write(folder / f"NUS_WID_Tags/{split}_Tags1k.dat", tags)
        write(folder / f"Groups/{split}_Groups.dat", [f"{1 - n % 2} {n % 2}" for n in CLASSES])
        for name, marks in (("sky", CLASSES // 2), ("fire", 1 - CLASSES // 2)):
            write(folder / f"Groundtruth/TrainTestLabels/Labels_{name}_{split}.txt", marks)


def write_table(folder):
    labels = ("warm,red", "warm,yellow", "cold,blue", "cold,cyan")
    rows = [f"images/{n}.png,{labels[colour]}" for n, colour in enumerate(CLASSES)]
    for number in range(len(rows)):
        write(folder / f"images/{number}.png", number)
    for split in ("train", "test"):
        write(folder / f"{split}.csv", ["file_name,warmth,colour", *rows])
    return folder
