import numpy as np
import pytest
import torch
from test_replay import add, everything, make_buffer

from sb3_rainbow.replay.priorities import PriorityTable


def filled(priorities, size=None, **kwargs):
    torch.manual_seed(0)
    buffer = make_buffer(size or len(priorities), **({"alpha": 1.0} | kwargs))
    for step in range(len(priorities)):
        add(buffer, step, 1)
    buffer.update_priorities(torch.arange(len(priorities)), priorities)
    return buffer


def frequencies(buffer):
    return (torch.bincount(buffer.sample(100_000).slots) / 100_000).tolist()


@pytest.mark.parametrize("size", [4, 10_000, 300_000])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_probabilities_and_weights_at_any_scale(size, scale):
    buffer = filled(np.array([1, 4, 9, 16]) * scale, size, alpha=0.5)
    assert frequencies(buffer) == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.005)
    for buffer.beta, expected in ((1, [1, 0.5, 0.3333, 0.25]), (0.4, [1, 0.7579, 0.6444, 0.5743])):
        assert everything(buffer).weights.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("capacity", [8, 300_000])
def test_sums_do_not_drift_and_empty_slots_are_never_drawn(capacity):
    torch.manual_seed(0)
    table = PriorityTable(capacity, 1.0, torch.device("cpu"))
    for _ in range(1000):
        table.update(torch.randint(1, 6, (100,)), 10 ** (12 * torch.rand(100) - 6))
    table.update(torch.arange(1, 6), torch.ones(5))
    assert table.total() == 5
    assert table.locate(torch.tensor([[0.0, 1.0]]).repeat(len(table.levels), 1)).tolist() == [1, 5]
    assert set(table.sample(10_000).tolist()) == {1, 2, 3, 4, 5}


def test_every_level_samples_in_proportion():
    torch.manual_seed(0)
    table, slots = PriorityTable(300_000, 1.0, torch.device("cpu")), torch.tensor([0, 63, 64, 4096, 299_999])
    table.update(slots, torch.tensor([1.0, 2, 3, 4, 10]))
    counts = torch.bincount(table.sample(100_000))[slots]
    assert (counts / 100_000).tolist() == pytest.approx([0.05, 0.1, 0.15, 0.2, 0.5], abs=0.005)


def test_one_huge_priority_in_a_small_buffer():
    samples = filled([1e6] + [1] * 39, 100, n_steps=20).sample(32)
    assert len(samples.slots) == 32
    assert (samples.next_observations == (samples.observations + 20).clamp_max(40)).all()
    assert ((samples.weights > 0) & (samples.weights <= 1)).all()


def test_environments_have_their_own_priorities():
    buffer = make_buffer(n_envs=2, alpha=1.0)
    buffer.add(np.zeros((2, 1)), np.ones((2, 1)), np.zeros(2), np.zeros(2), np.zeros(2, bool), [{}, {}])
    buffer.update_priorities([0, 1], [1, 3])
    assert frequencies(buffer) == pytest.approx([0.25, 0.75], abs=0.005)
    buffer.update_priorities([1], [9])
    assert buffer.priorities.levels[0][:2].tolist() == [1, 9]


def test_a_new_transition_gets_the_largest_priority():
    buffer = filled([2, 7, 3], 4)
    add(buffer, 3, 1)
    buffer.announce()
    assert buffer.priorities.levels[0].tolist() == [2, 7, 3, 7]


def test_a_zero_priority_can_still_be_drawn():
    assert (filled([0, 0]).sample(8).weights == 1).all()
    assert filled([0, 1]).priorities.levels[0][0] > 0


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_a_bad_priority_changes_nothing(bad):
    buffer = filled([1, 2])
    with pytest.raises(ValueError, match="finite"):
        buffer.update_priorities([0, 1], [5, bad])
    assert buffer.priorities.levels[0].tolist() == [1, 2]
