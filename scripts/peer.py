"""segmentation_models.pytorch's ResNet-18 U-Net as a plugin: the peer of benchmark_baselines.py."""

import segmentation_models_pytorch as smp
from torch import Tensor, nn

import unpoolx
from unpoolx.models.preprocess import Preprocess
from unpoolx.models.sizing import pad_to_multiple


@unpoolx.register("model", "resnet18_unet")
class ResNetUNet(nn.Module):
    def __init__(self, num_classes: int, pretrained: bool = True) -> None:
        super().__init__()
        self.preprocess = Preprocess("imagenet")
        weights = True if pretrained else None  # timm/resnet18.a1_in1k, from Hugging Face
        self.network = smp.Unet("tu-resnet18.a1_in1k", encoder_weights=weights, classes=num_classes)

    def forward(self, image: Tensor) -> Tensor:
        logits = self.network(pad_to_multiple(self.preprocess(image), 32))
        return logits[..., : image.shape[-2], : image.shape[-1]]
