"""What layers and importers share with ops: mostly the implementations for any number of axes."""

# ruff: noqa: F401

from sporo._core.primitives.norms import safe_root
from sporo._core.primitives.padding import padded_places
from sporo.ops._arrays.creation import dtype_or, evenly_spaced
from sporo.ops._arrays.gather import rows_and_positions
from sporo.ops._arrays.random import (
    draw_categories,
    draw_integers,
    draw_normal,
    draw_permutation,
    draw_uniform,
    stream_of,
)
from sporo.ops._arrays.sorting import first_in_order, sorting_positions
from sporo.ops._math.arithmetic import combined
from sporo.ops._math.norms import vector_norm
from sporo.ops._math.reductions import position_of, widened
from sporo.ops._math.statistics import middle, running_extreme
from sporo.ops._networks.activations import in_full_precision
from sporo.ops._networks.adaptive_pooling import Ratios, adaptive_avg_pool, adaptive_max_pool, fractional_max_pool
from sporo.ops._networks.attention import as_scores, attention, attention_weights, self_attention
from sporo.ops._networks.convolution import convolve
from sporo.ops._networks.dropout import drop_channels
from sporo.ops._networks.images import SHARP_CUBIC, blend_along, nearest_along, resize, source_positions
from sporo.ops._networks.losses import aligned, check_same_shapes, pair, reduced, weighted
from sporo.ops._networks.normalization import instance_norm, rms_normalized, standardized
from sporo.ops._networks.pooling import OutputSize, avg_pool, max_pool, max_unpool, window_counts
from sporo.ops._networks.recurrent import Weights, gru, lstm, rnn, run_sequence, run_step
from sporo.ops._networks.transposed import convolve_transposed
from sporo.ops._networks.windows import Sizes, both_sides, per_axis, rounded_up, window_for
from sporo.ops._updates import formulas
from sporo.ops._updates.formulas import Results, bias_correction
from sporo.ops._updates.operators import write_results
