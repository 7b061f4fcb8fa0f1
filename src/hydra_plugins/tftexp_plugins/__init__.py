"""Where Hydra 1.3 looks for plugins. Hydra 1.4 finds them through their entry points."""

from tftexp.hydra_versions import IS_1_3

if IS_1_3:
    from tftexp.runner.hydra import launcher, sweeper

    class PruningSweeper(sweeper.PruningSweeper):
        pass

    class TorchrunLauncher(launcher.TorchrunLauncher):
        pass
