"""Where things live. Adding a name, a path or a package is one more entry here."""


def _rows(names_by_value: dict[str, str], prefix: str = "") -> dict[str, str]:
    return {prefix + name: value for value, names in names_by_value.items() for name in names.split()}


# The modules that each optional package adds, by its folder. Finding the first one shows that it is installed.
PACKAGES = {
    "nn": ("sporo.nn", "sporo.train", "sporo.amp", "sporo.mint", "sporo.experimental", "sporo.boost"),
    "dataset": ("sporo.dataset", "sporo.mindrecord"),
    "parallel": ("sporo.communication", "sporo.parallel"),
    "insight": ("sporo_insight", "sporo_insight.collect"),
}

_METRICS = """
    Accuracy BleuScore ConfusionMatrix ConfusionMatrixMetric CosineSimilarity Dice F1 Fbeta HausdorffDistance Loss MAE
    MSE MeanSurfaceDistance Metric OcclusionSensitivity Perplexity Precision ROC Recall RootMeanSquareDistance
    Top1CategoricalAccuracy Top5CategoricalAccuracy TopKCategoricalAccuracy auc get_metric_fn names rearrange_inputs
"""
_TRAINING = """
    Model DatasetHelper data_sink
    BackupAndRestore Callback CheckpointConfig EarlyStopping History LambdaCallback LearningRateScheduler LossMonitor
    ModelCheckpoint OnRequestExit ProgressBar ReduceLROnPlateau RunContext TimeMonitor
    SummaryCollector SummaryLandscape SummaryRecord
    ckpt_to_safetensors load_checkpoint load_checkpoint_async load_param_into_net
    safetensors_to_ckpt save_checkpoint export load
"""
_MIXED_PRECISION = "DynamicLossScaleManager FixedLossScaleManager LossScaleManager build_train_network"
_PARALLEL_CELLS = "DistributedGradReducer PipelineCell SyncBatchNorm"
_COLLECTIVES = """AllGather AllGatherV AllReduce AlltoAll AlltoAllV Barrier Broadcast CollectiveGather CollectiveScatter
    Receive Reduce ReduceOp ReduceScatter ReduceScatterV Send"""

# For each module, the names that it shows but must not import, and the module that defines each. Submodules need no
# entry: any that exists is imported on first use.
LAZY_NAMES = {
    "sporo": _rows(
        {"sporo._context.profiler": "Profiler", "sporo.train": _METRICS + _TRAINING, "sporo.amp": _MIXED_PRECISION}
    ),
    "sporo.mint": _rows({"sporo.mint.nn.functional": "conv2d"}),
    "sporo.nn": _rows({"sporo.train": _METRICS + "Model get_metrics", "sporo.parallel.nn": _PARALLEL_CELLS}),
    "sporo.ops": _rows({"sporo_insight.collect": "HistogramSummary ImageSummary ScalarSummary TensorSummary"})
    | _rows({"sporo.communication._operators": _COLLECTIVES}),
    "sporo.train": _rows({"sporo_insight.collect": "SummaryCollector SummaryLandscape SummaryRecord"}),
}

# MindSpore's deep module paths, and the public module that each is a view of. A real module of the same name wins.
LEGACY_PATHS = _rows(
    {
        "sporo": """
            profiler common.api common.generator common.parameter common.seed common.sparse_tensor common.tensor
            utils utils.dlpack
        """,
        "sporo.ops": """
            ops.composite ops.function ops.functional ops.operations ops.primitive
            ops.function.array_func ops.function.clip_func ops.function.math_func ops.function.nn_func
            ops.operations.array_ops ops.operations.comm_ops ops.operations.math_ops ops.operations.nn_ops
        """,
        "sporo.nn": """
            nn.cell nn.dynamic_lr nn.learning_rate_schedule nn.loss nn.loss.loss
            nn.layer nn.layer.activation nn.layer.basic nn.layer.container nn.layer.conv nn.layer.dense
            nn.layer.embedding nn.layer.normalization nn.layer.padding nn.layer.pooling nn.layer.rnn_cells
            nn.layer.channel_shuffle nn.layer.combined nn.layer.rnns nn.layer.transformer
            nn.optim nn.optim.ada_grad nn.optim.adam nn.optim.lamb nn.optim.lars nn.optim.momentum nn.optim.optimizer
            nn.optim.adadelta nn.optim.adamax nn.optim.asgd nn.optim.ftrl nn.optim.lazyadam nn.optim.rmsprop
            nn.optim.rprop nn.optim.sgd
            nn.wrap nn.wrap.cell_wrapper nn.wrap.grad_reducer nn.wrap.loss_scale
        """,
        "sporo.train": "nn.metrics train.callback train.metrics train.model train.serialization train.summary",
        "sporo.mint.nn.functional": "mint.functional",
        "sporo.nn.utils": "nn.utils.init",
        "sporo.communication": "communication.management",
        "sporo.communication._distributed": "mint.distributed",
        "sporo.parallel": "parallel.auto_parallel parallel.shard",
        "sporo.experimental.optim": "experimental.optim.optimizer",
        "sporo.boost": "boost.grad_accumulation",
        "sporo.amp": "train.amp train.loss_scale_manager",
        "sporo.dataset": "dataset.engine dataset.engine.datasets dataset.engine.samplers",
        "sporo.dataset.transforms": "dataset.transforms.c_transforms dataset.transforms.transforms",
        "sporo.dataset.audio": "dataset.audio.transforms dataset.audio.utils",
        "sporo.dataset.text": "dataset.text.transforms dataset.text.utils",
        "sporo.dataset.vision": "dataset.vision.c_transforms dataset.vision.transforms dataset.vision.utils",
    },
    prefix="sporo.",
)

# The private names that libraries import. They exist only under the alias. For each module, its names and the file of
# `private` that has each. A module that sporo lacks is made for them.
_CHECKS = """
    INC_BOTH INC_LEFT INC_NEITHER INC_RIGHT check_bool check_float_range check_int_range check_non_negative_float
    check_non_negative_int check_positive_float check_positive_int check_string check_value_type
"""
_NETWORK_STEPS = """
    _check_attn_mask_shape _check_kpm_shape _check_qkv_shape _in_projection _in_projection_packed _inner_dropout
    _inner_pad _interploate_ext_make_tuple _interpolate_ext_scale_factor_convert_size linear pad_ext
    multi_head_attention_forward
"""
_TRANSFORMER_LAYERS = """
    _LayerInputCheck _LayerNorm _args_type_validator_check _check_input_dtype _check_past_none_input_none
    _valid_type_checks _valid_value_checks
"""
_RANKS = "_get_device_num _get_global_rank _get_gradients_mean _get_parallel_mode _is_sharding_propagation"
_PRIVATE = {
    "_c_expression": {"engine": "MSContext"},
    "_c_expression.amp": {"training": "AmpLevel create_amp_strategy"},
    "_checkparam": {"checks": _CHECKS},
    "_extends": {"engine": "cell_attr_register"},
    "common": {"engine": "_Function"},
    "common.api": {"engine": "_function_forbid_reuse _pynative_executor"},
    "common.dtype": {"engine": "Float"},
    "common.sparse_tensor": {"engine": "RowTensorInner"},
    "common.initializer": {"engine": "_assignment _calculate_correct_fan _calculate_gain _calculate_in_and_out"},
    "context": {"engine": "_get_mode"},
    "dataset": {"data": "BatchDataset Implementation"},
    "log": {"engine": "_LogActionOnce _get_logger"},
    "nn": {"retired": "ResizeBilinear"},
    "nn.loss.loss": {"training": "_Loss"},
    "ops": {"engine": "Tensor", "operators": "ResizeBilinear"},
    "ops.function.nn_func": {"functions": _NETWORK_STEPS},
    "parallel._auto_parallel_context": {"engine": "auto_parallel_context"},
    "parallel._transformer": {},
    "parallel._transformer.layers": {"transformer": _TRANSFORMER_LAYERS},
    "parallel._transformer.moe": {"transformer": "MoE _check_moe_config default_moe_config"},
    "parallel._transformer.op_parallel_config": {
        "transformer": "MoEParallelConfig OpParallelConfig _check_config default_dpmp_config"
    },
    "parallel._transformer.transformer": {
        "transformer": """
            FeedForward MultiHeadAttention TransformerOpParallelConfig _get_lambda_func default_transformer_config
        """
    },
    "parallel._utils": {"engine": _RANKS},
    "train.amp": {"training": "AMP_BLACK_LIST AMP_WHITE_LIST _auto_black_list _auto_mixed_precision_rewrite"},
    "train.callback": {"training": "_InternalCallbackParam"},
    "train.callback._callback": {"training": "Callback RunContext _InternalCallbackParam _handle_loss"},
    "train.model": {"engine": "ParallelMode"},
    "train.serialization": {"training": "_load_dismatch_prefix_params _update_param"},
}
PRIVATE_NAMES = {f"sporo.{module}": _rows(names) for module, names in _PRIVATE.items()}

# What does the job of a name that sporo lacks, where its spelling gives no hint.
EQUIVALENTS = _rows(
    {
        "sporo.nn.Dense": "Linear",
        "sporo.nn.Cell": "Module",
        "sporo.nn.SequentialCell": "Sequential",
        "sporo.nn.CellList": "ModuleList",
        "sporo.nn.CellDict": "ModuleDict",
        "sporo.ParameterTuple": "ParameterList",
        "sporo.nn.Conv2dTranspose": "ConvTranspose2d",
        "sporo.value_and_grad": "backward",
        "sporo.jit": "compile",
        "sporo.ops.stop_gradient": "no_grad",
        "sporo.save_checkpoint": "save",
        "sporo.export": "save_mindir",
        "sporo.load": "load_mindir",
        "sporo.Model": "connect_network_with_dataset",
        "sporo.dataset.GeneratorDataset": "DataLoader",
        "sporo.dataset.NumpySlicesDataset": "TensorDataset",
        "sporo.dataset.CSVDataset": "CsvToMR",
        "sporo.dataset.TFRecordDataset": "TFRecordToMR",
    }
)

# What to write in place of a habit from PyTorch, by the end of its dotted name.
_GRADIENTS = "loss, grads = ms.value_and_grad(loss_fn, None, optimizer.parameters)(x, y), and then optimizer(grads)"
HABITS = _rows(
    {
        _GRADIENTS: "Cell.step Tensor.backward Tensor.grad",
        "nothing: value_and_grad returns new gradients each time": "Cell.zero_grad",
        "net.set_train()": "Cell.train",
        "net.set_train(False)": "Cell.eval",
        "net.trainable_params(), or for all of them net.get_parameters()": "Cell.parameters",
        "net.parameters_and_names()": "Cell.named_parameters",
        "net.cells_and_names()": "Cell.modules Cell.named_modules",
        "net.cells(), or with their names net.name_cells()": "Cell.children Cell.named_children",
        "net(x), and name the method construct": "Cell.forward",
        "net.insert_child_to_cell(name, cell)": "Cell.add_module",
        "net.insert_param_to_cell(name, parameter)": "Cell.register_parameter",
        "net.to(ms.float16), with the type that you want": "Cell.half Cell.bfloat16 Cell.float Cell.double",
        "p.requires_grad = False for each p of net.get_parameters()": "Cell.requires_grad_",
        "x.to('CPU'), or for an array x.asnumpy()": "Tensor.cpu",
        "x.device != 'CPU'": "Tensor.is_cuda",
        "ms.set_device('CPU'), once at the start": "Cell.cpu",
        "ms.set_device('GPU'), once at the start": "Cell.cuda Tensor.cuda sporo.cuda mint.cuda",
        "the name itself, 'CPU' or 'GPU', as in ms.set_device('GPU')": "sporo.device mint.device",
        "nothing, as only a gradient function records; in one, ops.stop_gradient(x)": "sporo.no_grad mint.no_grad",
        "from sporo.mint import optim": "sporo.optim",
        "import sporo.mint.nn.functional as F": "nn.functional",
        "grads = ops.clip_by_global_norm(grads, max_norm)": "utils.clip_grad_norm_",
        "p.set_data(initializer(Normal(0.02), p.shape)), with the names of sporo.common.initializer": "nn.init",
    }
)

# Where to look for a name that was asked of the wrong module, likeliest first.
NAMESPACES = (
    "sporo",
    "sporo.ops",
    "sporo.nn",
    "sporo.train",
    "sporo.amp",
    "sporo.common.initializer",
    "sporo.dataset",
    "sporo.dataset.vision",
    "sporo.dataset.transforms",
    "sporo.mint",
    "sporo.numpy",
)
