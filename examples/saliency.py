"""Show which pixels an ONNX image classifier relies on, from the gradient of its top score.

The model takes normalised (batch, 3, 224, 224) images, as ImageNet classifiers do. Without --model, timm's ResNet-18 is
downloaded and written as resnet18.onnx beside the output.

    pip install '.[examples]'
    python examples/saliency.py photo.jpg --output saliency.png
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import canter as ct
import canter.numpy as cnp
from canter import lax

SIZE = 224
MEAN, DEVIATION = np.float32([[[0.485]], [[0.456]], [[0.406]]]), np.float32([[[0.229]], [[0.224]], [[0.225]]])
IMAGES = ct.InputInfo((ct.NamedDimension("batch", 1, 1, 64), 3, SIZE, SIZE), ct.float32)


def resnet18(weights, image):
    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = lax.conv_general_dilated(x, kernel, (stride, stride), [(kernel.shape[-1] // 2,) * 2] * 2)
        fields = ("weight", "bias", "running_mean", "running_var")
        scale, bias, mean, variance = (weights[f"{norm}.{field}"][:, None, None] for field in fields)
        return (x - mean) * (scale * lax.rsqrt(variance + 1e-5)) + bias

    x = ct.nn.relu(layer(image, "conv1", "bn1", 2))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = ct.nn.relu(layer(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = ct.nn.relu(layer(y, f"{block}.conv2", f"{block}.bn2") + shortcut)
    return {"logits": x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]}


def write_resnet18(path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    tensors = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights = {name: x for name, x in tensors.items() if x.dtype == np.float32}
    ct.save(ct.trace(resnet18, args=[weights, IMAGES]), path)
    return path


def saliency(model, pixels):
    """The top class, and how strongly its score depends on each pixel, averaged over slightly noisy copies."""

    def scores(images):
        return ct.tree.leaves(model(images))[0]

    @ct.jit
    def explain(image, noise):
        best = scores(image[None])[0].argmax()
        gradients = ct.grad(lambda images: scores(images)[:, best].sum())(image + noise)
        return best, cnp.abs(gradients).max(1).mean(0)

    image = (pixels.transpose(2, 0, 1).astype(np.float32) / 255 - MEAN) / DEVIATION
    best, strength = explain(image, np.random.default_rng(0).normal(0, 0.15, (8, *image.shape)).astype(np.float32))
    return int(best), np.asarray(strength)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path)
    parser.add_argument("--model", type=Path, help="an ONNX classifier")
    parser.add_argument("--output", type=Path, default=Path("saliency.png"))
    options = parser.parse_args(argv)
    picture = ImageOps.fit(ImageOps.exif_transpose(Image.open(options.image)).convert("RGB"), (SIZE, SIZE))
    model = ct.load(options.model or write_resnet18(options.output.with_name("resnet18.onnx")))
    best, strength = saliency(model, np.asarray(picture))

    levels = np.minimum(strength / np.percentile(strength, 99.5), 1) * 255
    heat = Image.fromarray(levels.astype(np.uint8)).filter(ImageFilter.GaussianBlur(1.5))
    heat = ImageOps.colorize(heat, "black", "yellow", mid="red")
    Image.fromarray(np.hstack([picture, heat])).save(options.output)
    print(f"class {best}; wrote {options.output}")
    return best, strength


if __name__ == "__main__":
    main()
