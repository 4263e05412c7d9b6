"""The convolutional autoencoder of CNTK's MNIST example, 07_Deconvolution.

A 5x5 convolution with ReLU, a max pooling, an unpooling and a 5x5 transposed convolution.

Departures:
- The transposed convolution has stride 1, so it is stored as the convolution that it equals (the
  kernel flipped), which lets the unpooling fuse with it.
- Switches are kept, where CNTK finds the maxima again. Pooling is in ceil mode, for any image size.
- Pixels are divided by 255, not 256.
"""

from torch import Tensor, nn

from unpoolx import fusion, ops
from unpoolx.checks import check_count
from unpoolx.errors import UserError
from unpoolx.limits import MAX_CHANNELS, limit
from unpoolx.models.autoencoding import Autoencoded
from unpoolx.models.decoders import make_decoder, make_pool
from unpoolx.models.inputs import wants_details
from unpoolx.models.registry import Model
from unpoolx.registry import register


@register("model", "conv_autoencoder")
class ConvAutoencoder(Model):
    """Reconstructs images in [0, 1] from `maps` feature maps, each pooled by `pool`."""

    task = "reconstruction"

    def __init__(
        self,
        channels: int = 1,
        decoder: str = "switch",
        maps: int = 1,
        pool: int = 4,
        num_classes: int = 0,
    ) -> None:
        super().__init__()
        check_count("channels", channels, MAX_CHANNELS)
        check_count("maps", maps, limit("model.maps"))
        check_count("pool", pool, limit("model.pool"))
        if num_classes != 0:
            raise UserError(
                "conv_autoencoder has no classifier, so it takes no classes and cannot learn from "
                "labels. Leave out num_classes (in training, task.labels), or use swwae."
            )
        self.conv = nn.Conv2d(channels, maps, 5, padding=2)
        self.pool = make_pool(decoder, ops.MaxPool2d(pool, ceil_mode=True), maps)
        self.decoder = make_decoder(decoder, maps, pool)
        self.deconv = nn.Conv2d(maps, channels, 5, padding=2, bias=False)

        assert self.conv.bias is not None
        nn.init.xavier_uniform_(self.conv.weight)
        nn.init.zeros_(self.conv.bias)
        nn.init.xavier_uniform_(self.deconv.weight, gain=0.001)

    def forward(self, image: Tensor, details: bool = False) -> Tensor | Autoencoded:
        code, *where = self.pool(self.conv(image).relu())
        reconstruction = fusion.run([self.decoder, self.deconv], code, *where)
        return Autoencoded(reconstruction) if wants_details(details) else reconstruction
