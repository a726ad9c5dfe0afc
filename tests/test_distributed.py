import torch
from detectron2.data import DatasetCatalog

from gpsnet_d2 import SceneGraphMapper, SceneGraphTrainer, register_scene_graph_dataset
from tests.helpers import shapes_config


def train_as_rank(rank, shapes, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    register_scene_graph_dataset("small_train", shapes)
    record = DatasetCatalog.get("small_train")[0]
    if rank:
        record |= {"annotations": [], "relations": []}

    class Trainer(SceneGraphTrainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return [[SceneGraphMapper(cfg)(record)] for _ in range(cfg.SOLVER.MAX_ITER)]

    trainer = Trainer(shapes_config(folder, {"MODEL.DEVICE": "cpu", "SOLVER.MAX_ITER": 3}))
    trainer.train()
    torch.save(trainer.model.module.roi_heads.state_dict(), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_ranks_agree_when_one_has_no_objects(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_as_rank, (shapes, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["relation_head.object_head.weight"].any()
