"""Transforms whose results MindSpore recorded in fixtures/mindspore_vision.npz, with the difference allowed."""

import numpy as np
from PIL import Image


def cases(v, image):
    grey, pil, inter = image[..., :1].copy(), Image.fromarray(image), v.Inter
    return {
        "resize": (v.Resize((32, 17)), image, 0),
        "resize_short_side": (v.Resize(9), image, 0),
        "resize_small_grey": (v.Resize((32, 32)), grey, 0),
        "resize_nearest": (v.Resize(9, inter.NEAREST), image, 0),
        "resize_cubic": (v.Resize(25, inter.BICUBIC), image, 1),
        "resize_area": (v.Resize(9, inter.AREA), image, 0),
        "resize_pil_cubic": (v.Resize(9, inter.PILCUBIC), image, 0),
        "resize_float": (v.Resize(9), image.astype(np.float32), 1e-3),
        "resize_pil": (v.Resize(9), pil, 0),
        "rescale": (v.Rescale(1 / 255, -0.5), grey, 1e-6),
        "normalize": (v.Normalize([1, 2, 3], [4, 5, 6]), image, 1e-5),
        "to_tensor": (v.ToTensor(), image[..., 0].copy(), 1e-6),
        "center_crop": (v.CenterCrop((8, 7)), image, 0),
        "center_crop_pil": (v.CenterCrop((8, 7)), pil, 0),
        "center_crop_pads": (v.CenterCrop((24, 33)), image, 0),
        "crop": (v.Crop((2, 3), (5, 6)), image, 0),
        "pad": (v.Pad((1, 2, 3, 4), (1, 2, 3)), image, 0),
        "pad_reflect": (v.Pad((1, 2), 0, v.Border.REFLECT), grey, 0),
        "pad_symmetric": (v.Pad(3, 0, v.Border.SYMMETRIC), grey, 0),
        "flip": (v.RandomHorizontalFlip(1), image, 0),
        "flip_vertical": (v.RandomVerticalFlip(1), grey, 0),
        "rotate": (v.RandomRotation((30, 30)), image, 0),
        "rotate_about": (v.RandomRotation((30, 30), center=(3, 5)), grey, 0),
        "affine_turn": (v.RandomAffine((20, 20)), grey, 0),
        "affine_shift": (v.RandomAffine(0, (0.2, 0.2, 0.1, 0.1)), grey, 0),
        "affine_all": (v.RandomAffine((20, 20), (0.1, 0.1), (1.2, 1.2), (10, 10, 5, 5), inter.BILINEAR), image, 4),
        "brightness": (v.RandomColorAdjust((1.3, 1.3)), image, 1),
        "contrast": (v.RandomColorAdjust(contrast=(0.6, 0.6)), image, 1),
        "saturation": (v.RandomColorAdjust(saturation=(1.6, 1.6)), image, 1),
        "hue": (v.RandomColorAdjust(hue=(-0.2, -0.2)), image, 1),
        "color": (v.RandomColor((0.4, 0.4)), image, 1),
        "sharpness": (v.RandomSharpness((1.7, 1.7)), image, 1),
        "posterize": (v.RandomPosterize(3), image, 0),
        "solarize": (v.RandomSolarize((100, 100)), image, 0),
        "invert": (v.Invert(), image, 0),
        "equalize": (v.Equalize(), image, 0),
        "auto_contrast": (v.AutoContrast(10, [100]), image, 1),
        "blur": (v.GaussianBlur((3, 7), (1, 2)), image, 1),
        "grey": (v.Grayscale(), pil, 0),
    }
