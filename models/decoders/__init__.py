"""The ways a model goes up a level. `decoder=` swaps them in every model."""

from unpoolx.models.decoders.base import Decoder, make_decoder, make_interpolator, make_pool

__all__ = ["Decoder", "make_decoder", "make_interpolator", "make_pool"]
