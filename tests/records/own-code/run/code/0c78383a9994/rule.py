import scales

import streamrl


class Halved(streamrl.Rule):
    lr: float = 1e-3
    gamma: float = 0.9

    def update(self, w, g, z):
        z = 0.5 * z + g
        return scales.SCALE * self.lr * self.delta * z, z
