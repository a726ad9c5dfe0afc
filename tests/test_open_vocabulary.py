"""The starter's architecture, on a tiny OWL-ViT with random weights, so nothing is downloaded."""

import json
import logging
import string
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.utils.env import seed_all_rng

from gpsnet_d2 import (
    GPSNetError,
    SceneGraph,
    SceneGraphPredictor,
    config_from_checkpoint,
    configure_for_data,
    model_zoo,
    write_graphs,
)
from gpsnet_d2.d2.catalog import load_registered
from gpsnet_d2.graph.graph_file import write_vocabulary
from gpsnet_d2.graph.highlights import confident_objects, highlights
from gpsnet_d2.graph.scene_graph import SceneGraphDataset
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.jobs import runs
from gpsnet_d2.jobs.runs import train
from gpsnet_d2.open_vocabulary.duplicates import repeats_a_better_box
from gpsnet_d2.open_vocabulary.owl_vit import OwlVit
from gpsnet_d2.open_vocabulary.predicates import reporting_matrix
from gpsnet_d2.open_vocabulary.salience import Salience
from gpsnet_d2.open_vocabulary.setup import in_names_of
from gpsnet_d2.open_vocabulary.tiles import MAX_TILES, cut_into_tiles
from gpsnet_d2.open_vocabulary.token_cache import TokenCache
from gpsnet_d2.open_vocabulary.vocabularies import (
    Learnt,
    choose_names,
    shipped_graph,
    shipped_vocabulary,
)
from tests.helpers import IMAGE, RELEASED, SMALL_RUN, as_words, override, random_boxes

BOXES = [[20, 20, 510, 600], [130, 20, 400, 170], [175, 170, 355, 225]]
EVERY_SCORE = ["TEST.TRIPLETS_PER_IMAGE", 0, "TEST.PREDICATES_PER_PAIR", 0]


def write_owl_vit(folder, seed):
    from transformers import OwlViTConfig, OwlViTForObjectDetection

    letters = list(string.ascii_lowercase)
    tokens = [*letters, *(f"{x}</w>" for x in letters), "<|startoftext|>", "<|endoftext|>"]
    tower = {"intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = {"bos_token_id": 52, "eos_token_id": 53, "max_position_embeddings": 48}
    config = OwlViTConfig(
        text_config=tower | ends | {"hidden_size": 16, "vocab_size": len(tokens)},
        vision_config=tower | {"hidden_size": 24, "image_size": 64, "patch_size": 16},
        projection_dim=16,
    )
    torch.manual_seed(seed)
    model = OwlViTForObjectDetection(config)
    for weight in (*model.box_head.parameters(), *model.class_head.parameters()):
        torch.nn.init.normal_(weight, std=0.1)
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({x: n for n, x in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer_config.json").write_text("{}")
    (folder / "special_tokens_map.json").write_text("{}")
    return folder


@pytest.fixture(scope="module")
def owl_vit(tmp_path_factory):
    """The settings that choose the tiny detector."""
    folder = write_owl_vit(tmp_path_factory.mktemp("owl_vit"), seed=0)
    return {"MODEL.OWL_VIT.WEIGHTS": str(folder), "MODEL.OPEN_VOCABULARY.EMBEDDING_DIM": 16}


def write_set(folder, graphs, vocabulary=None):
    write_graphs(folder / "train.jsonl", [replace(x, file_name=x.path) for x in graphs])
    if vocabulary:
        write_vocabulary(folder / "vocabulary.json", vocabulary)
    return str(folder / "train.jsonl")


def renamed(graph, labels, predicate):
    labels = [labels[number % len(labels)] for number in range(len(graph.labels))]
    return replace(graph, labels=labels, predicates=[predicate] * len(graph.pairs), image_id=None)


def configured(name, folder, settings, *, training=True):
    local = {"OUTPUT_DIR": str(folder), "MODEL.FEATURE_CACHE.DIR": str(folder / "cache")}
    cfg = override(model_zoo.get_config(name), SMALL_RUN | local | settings)
    configure_for_data(cfg, training=training)
    return cfg


@pytest.fixture(scope="module")
def weights(owl_vit, tmp_path_factory):
    """A model that has learnt `vrd` from images, and `everyday` from labels and boxes alone."""
    seed_all_rng(0)  # the fixture that seeds each test runs after this one
    folder = tmp_path_factory.mktemp("open")
    graphs = load_registered("small_train").graphs
    images = [renamed(x, ["person", "bike"], "next to") for x in graphs[:4]]
    layouts = [renamed(x, ["person", "horse"], "ride") for x in graphs[4:12]]
    layouts = [replace(x, path=f"absent/{n}.jpg") for n, x in enumerate(layouts)]
    settings = {
        "DATASETS.TRAIN": (write_set(folder / "vrd", images, shipped_vocabulary("vrd")),),
        "DATASETS.LAYOUTS": (write_set(folder / "all", layouts, shipped_vocabulary("everyday")),),
        "DATASETS.LAYOUTS_PER_BATCH": (4,),
        "SOLVER.MAX_ITER": 12,
        "SOLVER.BASE_LR": 0.002,
    }
    train(configured("starter", folder, owl_vit | settings))
    return folder / "model_final.pth"


@pytest.fixture(scope="module")
def predictor_of(owl_vit, weights):
    def build(*overrides, path=weights, **options):
        local = as_words(owl_vit)
        return SceneGraphPredictor(path, [*local, *overrides], **options)

    return build


def scores_by_triplet(graph):
    keys = zip(graph.pairs.tolist(), graph.predicates, strict=True)
    return {(*pair, name): x for (pair, name), x in zip(keys, graph.relation_scores, strict=True)}


@pytest.mark.parametrize(
    ("height", "width", "count"),
    [(50, 50, 1), (30, 65, 1), (30, 70, 3), (150, 30, 5), (1, 1, 1), (2, 900, MAX_TILES)],
)
def test_tiles_show_the_regions_that_they_name(height, width, count):
    ys, xs = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    places = torch.stack([(xs + 0.5) / width, (ys + 0.5) / height, 0 * xs])
    tiles = cut_into_tiles(places, 64)
    assert tiles.pixels.shape == (count, 3, 64, 64)
    centres = (tiles.regions[:, :2] + tiles.regions[:, 2:]) / 2
    torch.testing.assert_close(tiles.pixels[:, :2].mean(dim=(2, 3)), centres, atol=0.01, rtol=0)
    whole = torch.tensor([0.0, 0, 1, 1]).expand(count, 1, 4)
    torch.testing.assert_close(tiles.place(whole)[:, 0], tiles.regions)
    assert tiles.are_cut(whole).all() == (count > 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_of_the_tiles_holds_for_other_shapes():
    traced = torch.jit.trace(
        lambda x: tuple(vars(cut_into_tiles(x, 8)).values()), torch.rand(3, 9, 9)
    )
    panorama = torch.rand(3, 10, 50)
    torch.testing.assert_close(traced(panorama), tuple(vars(cut_into_tiles(panorama, 8)).values()))


def test_the_encoder_agrees_with_transformers(owl_vit):
    from transformers import OwlViTForObjectDetection

    cfg = override(model_zoo.get_config("starter"), owl_vit | {"MODEL.PRECISION": "fp32"})
    encoder, image = OwlVit(cfg).eval(), 255 * torch.rand(3, 64, 64)
    tokens, names = encoder(image), encoder.embed_names(["dog", "red car"])
    model = OwlViTForObjectDetection.from_pretrained(encoder.folder).requires_grad_(False)
    grid, _ = model.image_embedder(((image - encoder.mean) / encoder.std)[None])
    logits, _ = model.class_predictor(grid.flatten(1, 2), names[None])
    centres, sizes = model.box_predictor(grid.flatten(1, 2), grid)[0].chunk(2, dim=1)
    ours = (tokens.embeddings @ names.T + tokens.shifts) * tokens.scales
    torch.testing.assert_close(ours, logits[0], atol=1e-4, rtol=1e-4)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1)
    torch.testing.assert_close(tokens.boxes, corners.clamp(0, 1))


def test_a_coarse_or_missing_predicate_is_a_partial_label():
    matrix = reporting_matrix(("on", "ride", "sit on", "wear"), ("ride", "on"), "everyday", 0.75)
    expected = [[0, 1, 0], [0.25, 0.75, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1]]
    assert matrix.tolist() == expected


def test_ranking_for_display_keeps_each_pairs_predicate():
    probabilities = torch.rand(50, 5).softmax(dim=1)
    boxes = random_boxes(100, 1, 1).view(50, 2, 4)
    salience = Salience(["person", "sky", "hand", "yak"], ["ride", "on", "wear", "comb"])
    ranked = salience(probabilities, torch.randint(4, (50, 2)), boxes)
    torch.testing.assert_close(ranked.sum(dim=1), torch.ones(50))
    assert (ranked[:, :-1] <= probabilities[:, :-1]).all()
    assert torch.equal(ranked[:, :-1].argmax(dim=1), probabilities[:, :-1].argmax(dim=1))

    # Riding, wearing, a hand that rides, and a small rider.
    boxes = torch.tensor([1, 1, 1, 0.1])[:, None, None] * torch.tensor([[0.0, 0, 1, 1]] * 2)
    classes = torch.tensor([[0, 3], [0, 3], [2, 3], [0, 3]])
    scores = salience(torch.eye(5)[[0, 2, 0, 0]], classes, boxes)[:, :-1].amax(dim=1)
    assert scores[0] == 1
    assert (scores[1:] < 0.6).all()


def test_one_object_keeps_one_box():
    person, upper_half, coat = [0, 0, 10, 20], [0, 0, 10, 9], [0, 3, 10, 19]
    horse, cow = [20, 0, 40, 10], [22, 0, 41, 10]
    boxes = torch.tensor([upper_half, person, coat, horse, cow]).float()
    scores = torch.tensor([0.3, 0.9, 0.5, 0.4, 0.6])
    classes, kinds = torch.tensor([0, 0, 1, 2, 3]), torch.tensor([0, 0, 1, 2, 2])
    repeats = repeats_a_better_box(boxes, scores, classes, kinds)
    assert repeats.tolist() == [True, False, False, True, False]


def test_a_confident_object_is_shown_without_a_relation():
    boxes = [[0, 0, 9, 9], [0, 0, 9, 3], [20, 0, 29, 9], [20, 0, 29, 8], [40, 0, 49, 9]]
    graph = SceneGraph(
        "a", "a", boxes, ["person", "hat", "cow", "horse", "dog"], [[0, 1]], ["wear"]
    )
    graph.object_scores, graph.relation_scores = np.array([0.9, 0.3, 0.8, 0.7, 0.05]), np.ones(1)
    assert confident_objects(graph) == [0, 1, 2]
    graph.object_scores = None
    assert confident_objects(graph) == [0, 1, 2, 3, 4]


def test_highlights_do_not_contradict_each_other():
    labels = ["person", "person", "hat", "bike", "bench", "kite"]
    boxes = [[10 * n, 0, 10 * n + 9, 9] for n in range(len(labels))]
    pairs = [[0, 3], [0, 2], [1, 2], [0, 4], [1, 4], [1, 5], [5, 4]]
    predicates = ["ride", "wear", "wear", "sit on", "sit on", "hold", "above"]
    graph = SceneGraph("a", "a", boxes, labels, pairs, predicates)
    graph.relation_scores = np.array([0.2, 0.19, 0.18, 0.17, 0.16, 0.05, 0.04])
    assert len(highlights(graph).pairs) == len(pairs)
    concepts = shipped_graph("everyday", "predicates").concepts()
    graph.relation_concepts = [concepts[name] for name in predicates]
    assert highlights(graph).pairs.tolist() == [[0, 3], [0, 2], [1, 4], [5, 4]]


def test_each_vocabulary_answers_as_its_own_data_did(predictor_of):
    for vocabulary, expected in ((None, "ride"), ("VRD", "next to")):
        predictor = predictor_of(vocabulary=vocabulary)
        assert predictor.vocabulary == shipped_vocabulary((vocabulary or "everyday").lower())
        assert predictor(IMAGE, BOXES[:2], ["person", "horse"]).predicates[0] == expected
        assert "_text_tower" not in vars(predictor.model.detector.encoder)


def test_every_interface_takes_an_object_name_once(weights, predictor_of):
    objects = ["Yak", " yak ", "", "dog"]
    cfg = config_from_checkpoint(weights)
    choose_names(cfg, objects=objects)  # as the ONNX export does
    assert cfg.MODEL.OBJECT_NAMES == ["Yak", "dog"]
    assert predictor_of(objects=objects).vocabulary.objects == ("Yak", "dog")


def test_cached_tokens_are_the_encoders_also_after_damage(owl_vit, tmp_path, monkeypatch):
    settings = {"MODEL.PRECISION": "fp32", "MODEL.FEATURE_CACHE.DIR": str(tmp_path)}
    cfg = override(model_zoo.get_config("starter"), owl_vit | settings)
    encoder, image = OwlVit(cfg).eval(), 255 * torch.rand(3, 64, 64)
    expected = vars(encoder(image))

    def check():
        found = vars(TokenCache(cfg)(encoder, image))
        torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-3)

    check()
    (entry,) = tmp_path.glob("*.pt")
    for damaged in (b"", b"not an entry", entry.read_bytes()[:500]):
        entry.write_bytes(damaged)
        check()
    monkeypatch.delattr(OwlVit, "forward")
    check()


def test_a_vocabulary_file_may_name_any_object_but_only_known_predicates(predictor_of, tmp_path):
    path = tmp_path / "vocabulary.json"
    path.write_text(json.dumps({"objects": ["Person", "yak"], "predicates": ["On", "wear"]}))
    graph = predictor_of(vocabulary=path)(IMAGE, BOXES[:2], ["person", "yak"])
    assert graph.triplets()[0][1] == "On"  # it stands for `ride`, which is not offered
    path.write_text(json.dumps({"objects": ["yak"], "predicates": ["ride", "wears out"]}))
    with pytest.raises(GPSNetError, match=r"'wears out' is not in .* needs fine-tuning"):
        predictor_of(vocabulary=path)
    with pytest.raises(GPSNetError, match="neither a file nor one of everyday, vrd"):
        predictor_of(vocabulary="vg150")


def test_any_label_on_a_box_means_what_it_would_as_a_class(predictor_of):
    labels = ["person", "yak", "gnu"]
    listed = predictor_of(*EVERY_SCORE, objects=labels)(IMAGE, BOXES, labels)
    predictor = predictor_of(*EVERY_SCORE)
    graph = predictor(IMAGE, BOXES, labels)
    assert graph.labels == labels
    assert scores_by_triplet(graph) == pytest.approx(scores_by_triplet(listed), rel=1e-4)

    graph = predictor(IMAGE, BOXES, ["yak", "clothing", None])
    assert graph.object_concepts[1] == ("clothing", "worn or carried thing")
    assert graph.labels[2] in predictor.vocabulary.objects


def test_without_appearance_the_encoder_never_runs(predictor_of):
    predictor = predictor_of("MODEL.RELATION_HEAD.APPEARANCE", False)
    predictor.model.detector.encoder.forward = None
    graph = predictor(None, BOXES[:2], ["person", "yak"], size=(512, 600))
    assert len(graph.pairs) == 2
    with pytest.raises(GPSNetError, match="every box needs a label"):
        predictor(None, BOXES[:2], ["person", None], size=(512, 600))


@pytest.mark.parametrize("shape", [(90, 120), (40, 300), (1, 1)])
def test_the_stock_predictor_agrees_with_ours(owl_vit, weights, predictor_of, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    cfg = override(config_from_checkpoint(weights), owl_vit)
    cfg.MODEL.OPEN_VOCABULARY.DISPLAY_THRESHOLD = cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.0
    instances = DefaultPredictor(cfg)(image)["instances"]
    thresholds = [
        "MODEL.OPEN_VOCABULARY.DISPLAY_THRESHOLD",
        0,
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
        0,
    ]
    graph = predictor_of(*thresholds)(image)
    assert len(graph.boxes) > 1
    assert [cfg.MODEL.OBJECT_NAMES[n] for n in instances.pred_classes] == graph.labels
    assert instances.pred_relations.pairs.tolist() == graph.pairs.tolist()


def test_an_image_may_have_no_objects(predictor_of):
    graph = predictor_of("MODEL.OPEN_VOCABULARY.DISPLAY_THRESHOLD", 1, features=True)(IMAGE)
    assert len(graph.boxes) == len(graph.pairs) == len(graph.node_features) == 0


def test_a_checkpoint_holds_only_the_encoders_checksum(weights, tmp_path):
    keys = [key for key in torch.load(weights)["model"] if ".encoder." in key]
    assert keys == ["detector.encoder.checksum"]
    other = write_owl_vit(tmp_path, seed=1)
    with pytest.raises(GPSNetError, match="trained on another OWL-ViT"):
        SceneGraphPredictor(weights, ["MODEL.OWL_VIT.WEIGHTS", str(other)])


def test_fine_tuning_adds_names_and_keeps_the_rest(owl_vit, weights, predictor_of, tmp_path):
    graphs = load_registered("small_train").graphs
    sets = (
        write_set(tmp_path / "a", [renamed(x, ["person", "hair"], "comb") for x in graphs[30:33]]),
        write_set(tmp_path / "b", [renamed(x, ["crate", "pallet"], "in") for x in graphs[33:36]]),
    )
    settings = {"MODEL.WEIGHTS": str(weights), "DATASETS.TRAIN": sets, "DATASETS.TEST": sets[:1]}
    settings |= {"SOLVER.MAX_ITER": 40, "SOLVER.BASE_LR": 0.002, "TEST.PROTOCOLS": ("predcls",)}
    settings["MODEL.RELATION_HEAD.BACKGROUND_RATIO"] = 1  # so a pair is related half the time
    results = train(configured("fine_tune", tmp_path, owl_vit | settings))
    assert results["predcls/vg"]["R@100"] == pytest.approx(100)

    before = predictor_of(*EVERY_SCORE)
    after = predictor_of(*EVERY_SCORE, path=tmp_path / "model_final.pth")
    assert after.vocabulary == before.vocabulary.extended(["hair"], ["comb"]).extended(
        ["crate"], []
    )
    for name, predicate in zip(sets, ("comb", "in"), strict=True):
        ground_truth = load_registered(name).graphs[0]
        scores = scores_by_triplet(
            after(ground_truth.path, ground_truth.boxes, ground_truth.labels)
        )
        likeliest = max((key for key in scores if key[2] == predicate), key=scores.get)
        assert max((key for key in scores if key[:2] == likeliest[:2]), key=scores.get) == likeliest
    old, new = (x(IMAGE, BOXES[:2], ["person", "horse"]) for x in (before, after))
    assert new.object_concepts[1] == ("animal", "living thing")
    kept = {key: x for key, x in scores_by_triplet(new).items() if key[2] != "comb"}
    assert kept == pytest.approx(scores_by_triplet(old), rel=1e-4, abs=1e-9)

    image, horse = torch.rand(3, 64, 64) * 255, before.vocabulary.object_index["horse"]
    detectors = (predictor.model.detector for predictor in (before, after))
    old, new = (x.score(x.encoder(image)).logits[:, horse] for x in detectors)
    torch.testing.assert_close(new, old)

    with pytest.raises(GPSNetError, match=r"set MODEL\.FINE_TUNE True"):
        configured("fine_tune", tmp_path, owl_vit | settings | {"MODEL.FINE_TUNE": False})


@pytest.mark.parametrize("name", ["starter", "fine_tune"])
def test_a_run_on_other_names_resumes(owl_vit, weights, predictor_of, tmp_path, name):
    start = {"MODEL.WEIGHTS": str(weights) if name == "fine_tune" else ""}
    for steps in (1, 2):
        train(configured(name, tmp_path, owl_vit | start | {"SOLVER.MAX_ITER": steps}), resume=True)
    predictor = predictor_of(path=tmp_path / "model_final.pth")
    assert set(load_registered("small_train").vocabulary.objects) <= {*predictor.vocabulary.objects}
    assert predictor.model.relation_head.styles.requires_grad == (name == "starter")


def test_a_test_set_is_answered_by_the_fine_tuning_even_if_another_vocabulary_covers_it(weights):
    cfg = config_from_checkpoint(weights)
    dataset = SceneGraphDataset([], Vocabulary(("bike", "sky"), ("beside",)), declared=False)
    assert in_names_of(cfg, dataset).MODEL.OPEN_VOCABULARY.BASE == "vrd"
    tuning = Learnt("fine-tuning 1", Vocabulary(("bike", "yak"), ("beside", "comb")), "everyday")
    cfg.MODEL.OPEN_VOCABULARY.LEARNT.append(tuning.to_setting())
    model = in_names_of(cfg, dataset).MODEL
    assert (model.OPEN_VOCABULARY.BASE, model.OBJECT_NAMES) == ("everyday", ["bike", "yak", "sky"])


def test_an_r_cnn_checkpoint_is_sent_to_its_own_config(tmp_path):
    released = {"MODEL.WEIGHTS": str(RELEASED / "neck/model.pth")}
    with pytest.raises(GPSNetError, match=r"config\.yaml of its own run"):
        configured("fine_tune", tmp_path, released)


def test_evaluation_leaves_out_the_images_that_were_trained_on(owl_vit, weights, tmp_path, caplog):
    def evaluate(name, graphs):
        test_set = write_set(tmp_path / name, [renamed(x, ["person"], "next to") for x in graphs])
        settings = {"MODEL.WEIGHTS": str(weights), "DATASETS.TEST": (test_set,)}
        runs.evaluate(configured("starter", tmp_path / name, owl_vit | settings, training=False))
        return next((tmp_path / name).rglob("sgdet.jsonl")).read_text().splitlines()

    graphs = load_registered("small_train").graphs
    logger = logging.getLogger("gpsnet_d2.training.evaluation")
    logger.addHandler(caplog.handler)
    assert len(evaluate("mixed", [*graphs[:2], *graphs[20:23]])) == 3
    logger.removeHandler(caplog.handler)
    assert "2 of 5 images are left out" in caplog.text
    with pytest.raises(GPSNetError, match="all 2 images"):
        evaluate("trained", graphs[:2])
