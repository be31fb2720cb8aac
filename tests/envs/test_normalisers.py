import numpy as np
import pytest

from streamrl.envs.normalisers import ObservationNormaliser, RewardScaler


def normalised(frames):
    height, width, channels = frames[0].shape
    normaliser = ObservationNormaliser((channels, height, width))
    out = np.zeros((len(frames), frames[0].size), np.float32)
    for frame, row in zip(frames, out, strict=True):
        normaliser(frame, row)
    return out.reshape(-1, channels, height, width)


def test_normalisers_reproduce_the_published_ones(reference):
    run = np.load(reference / "normalisers.npz")
    frames = np.ascontiguousarray(run["raw_obs"])
    np.testing.assert_allclose(normalised(frames).transpose(0, 2, 3, 1), run["obs"], rtol=1e-5, atol=1e-6)
    scale = RewardScaler(0.99)
    rewards = [scale(r, done) for r, done in zip(run["raw_reward"].tolist(), run["done"], strict=True)]
    np.testing.assert_allclose(rewards, run["reward"], rtol=1e-6)


def test_normalisers_by_hand():
    frames = np.random.default_rng(0).normal(1e6, 2, size=(9, 2, 3, 4))
    expected = (frames[-1] - frames.mean(0)) / frames.std(0, ddof=1)
    np.testing.assert_allclose(normalised(frames)[-1], expected.transpose(2, 0, 1), rtol=1e-5)
    assert not normalised(frames)[0].any()
    scale = RewardScaler(0.5)
    rewards = [scale(4.0, False), scale(1.0, False), scale(8.0, True)]
    assert rewards == pytest.approx([4, 1 / np.std([4, 3], ddof=1), 8 / np.std([4, 3, 8], ddof=1)])
