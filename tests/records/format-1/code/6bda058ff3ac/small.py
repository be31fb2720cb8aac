from torch import nn


def linear(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(shape[0], outputs))
