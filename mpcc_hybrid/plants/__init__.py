"""Simulated benchmark systems, to make data from and to close a loop around.

plant = plants.sigma2()
train, test = plant.data(seed=0)
x_next = plant.step(plant.x0, [1.0])
"""

from mpcc_hybrid.plants.plant import Plant
from mpcc_hybrid.plants.systems import SIGMA2_LOG, b_lpv, b_pwa, clip, queueing_network, sigma2

__all__ = ["SIGMA2_LOG", "Plant", "b_lpv", "b_pwa", "clip", "queueing_network", "sigma2"]
