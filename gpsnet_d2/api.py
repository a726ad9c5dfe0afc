"""The public names. Importing this registers the models and the built-in data sets."""

from gpsnet_d2 import compat  # isort: split

import gpsnet_d2.model_zoo as model_zoo
from gpsnet_d2.config import add_gpsnet_config
from gpsnet_d2.data.mapper import SceneGraphMapper
from gpsnet_d2.data.registration import register_builtin_datasets, register_scene_graph_dataset
from gpsnet_d2.engine.checkpoint import config_from_checkpoint
from gpsnet_d2.engine.hooks import FrequencyPriorHook
from gpsnet_d2.engine.label_predictor import LabelPredictor
from gpsnet_d2.engine.label_trainer import LabelGraphTrainer
from gpsnet_d2.engine.prediction import Prediction
from gpsnet_d2.engine.predictor import SceneGraphPredictor
from gpsnet_d2.engine.preparation import configure_for_data
from gpsnet_d2.engine.trainer import SceneGraphTrainer
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.evaluation.evaluator import SceneGraphEvaluator
from gpsnet_d2.modeling import (
    CONTEXT_REGISTRY,
    PREDICATE_HEAD_REGISTRY,
    GPSNetROIHeads,
    LabelGraphClassifier,
    SceneGraphRCNN,
)
from gpsnet_d2.structures import label_builders
from gpsnet_d2.structures.graph_file import read_graphs, write_graphs
from gpsnet_d2.structures.label_graph import Edges, LabelGraph
from gpsnet_d2.structures.relations import Relations
from gpsnet_d2.structures.scene_graph import SceneGraph

__all__ = [
    "CONTEXT_REGISTRY",
    "PREDICATE_HEAD_REGISTRY",
    "Edges",
    "FrequencyPriorHook",
    "GPSNetError",
    "GPSNetROIHeads",
    "LabelGraph",
    "LabelGraphClassifier",
    "LabelGraphTrainer",
    "LabelPredictor",
    "Prediction",
    "Relations",
    "SceneGraph",
    "SceneGraphEvaluator",
    "SceneGraphMapper",
    "SceneGraphPredictor",
    "SceneGraphRCNN",
    "SceneGraphTrainer",
    "add_gpsnet_config",
    "config_from_checkpoint",
    "configure_for_data",
    "label_builders",
    "model_zoo",
    "read_graphs",
    "register_scene_graph_dataset",
    "write_graphs",
]

compat.silence_known_noise()
register_builtin_datasets()
