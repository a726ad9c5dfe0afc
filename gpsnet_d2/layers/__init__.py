"""The papers' equations as plain torch modules, without Detectron2 or a config."""
