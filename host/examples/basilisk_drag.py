"""Basilisk as the plant, with something that the built-in plant lacks: drag in an exponential atmosphere.

python host/examples/basilisk_drag.py
flatbridge run config/orbit.toml --host 127.0.0.1:5555
"""

from Basilisk.simulation import dragDynamicEffector, exponentialAtmosphere

from flatbridge import host
from flatbridge.basilisk import Basilisk


def add_drag(plant: Basilisk) -> None:
    air = plant.add_model(exponentialAtmosphere.ExponentialAtmosphere())
    air.planetRadius, air.baseDensity, air.scaleHeight = 6378137.0 + 500e3, 1e-12, 60e3
    air.addSpacecraftToModel(plant.spacecraft.scStateOutMsg)

    drag = plant.add_effector(dragDynamicEffector.DragDynamicEffector())
    drag.coreParams.projectedArea, drag.coreParams.dragCoeff = 0.03, 2.2
    drag.coreParams.comOffset = [0.0, 0.0, 0.02]
    drag.atmoDensInMsg.subscribeTo(air.envOutMsgs[0])


if __name__ == "__main__":
    host.main(host.arguments(__doc__).parse_args(), lambda first: Basilisk(first, add_drag))
