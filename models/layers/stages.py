from unpoolx.models.blocks import ConvBlock, Down, Up, he_conv, scaled

__all__ = ["ConvBlock", "Down", "Up", "he_conv", "scaled"]
