"""Families that differ little from Llama or Qwen3."""

from support.models import Tiny
from support.tiny_models import decoder_settings

TINY = {
    "mixtral": Tiny(
        "mixtral",
        decoder_settings(64, 4, 2, 32, num_local_experts=6, num_experts_per_tok=2),
        is_routed=True,
    ),
}
