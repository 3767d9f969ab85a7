"""ResNet-18, loading timm's published ImageNet weights (timm/resnet18.a1_in1k) as they are.

pip install ".[pretrained]"
python scripts/examples/resnet18.py photo.jpg
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from published import fetch
from safetensors.numpy import load_file

import toolkit as tk
from toolkit import layers

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE, CROP_SHARE = 224, 0.95


class Block(tk.Module):
    def __init__(self, before: int, after: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = layers.Conv2d(before, after, 3, stride, padding=1, bias=False)
        self.bn1 = layers.BatchNorm(after)
        self.conv2 = layers.Conv2d(after, after, 3, padding=1, bias=False)
        self.bn2 = layers.BatchNorm(after)
        self.relu = layers.ReLU()
        self.downsample = layers.Sequential()
        if stride > 1:
            self.downsample.append(layers.Conv2d(before, after, 1, stride, bias=False))
            self.downsample.append(layers.BatchNorm(after))

    def symb_forward(self, x: Any) -> Any:
        y = self.relu(self.bn1(self.conv1(x)))
        return self.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class ResNet18(tk.Module):
    def __init__(self, classes: int = 1000) -> None:
        super().__init__()
        self.conv1 = layers.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = layers.BatchNorm(64)
        self.relu, self.maxpool = layers.ReLU(), layers.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = layers.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = layers.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = layers.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = layers.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.pool, self.fc = layers.GlobalAvgPool(), layers.Linear(512, classes)

    def symb_forward(self, x: Any) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.fc(self.pool(self.layer4(self.layer3(self.layer2(self.layer1(x))))))


def published_weights() -> Path:
    return Path(fetch("timm/resnet18.a1_in1k", "model.safetensors"))


def read_image(path: Path) -> np.ndarray:
    """The centre of a picture, normalised, as ``(3, SIDE, SIDE)``."""
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    centre = ImageOps.fit(upright, (SIDE, SIDE), Image.Resampling.BICUBIC, (1 - CROP_SHARE) / 2)
    return np.asarray((np.asarray(centre) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description="Prints the likeliest ImageNet classes of pictures."
    )
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument(
        "--weights", type=Path, help="a safetensors file; default: from huggingface.co"
    )
    options = parser.parse_args(argv)
    model = ResNet18().eval()
    try:
        batch = np.stack([read_image(path) for path in options.images])
        model.load_state_dict(load_file(options.weights or published_weights()))
    except ImportError as error:
        parser.error(f"{error}; run `pip install '.[pretrained]'`")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    probabilities = layers.Sequential(model, layers.Softmax()).forward(batch)
    for path, row in zip(options.images, probabilities, strict=True):
        print(f"{path}:", ", ".join(f"class {i} {row[i]:.1%}" for i in np.argsort(-row)[:3]))


if __name__ == "__main__":
    main()
