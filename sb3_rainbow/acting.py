"""Choosing actions from Q-values, on the host."""

import numpy as np


def random_actions(n_rows: int, n_actions: int, masks: np.ndarray | None) -> np.ndarray:
    """A uniformly drawn legal action for each row."""
    return best_actions(np.random.random((n_rows, n_actions)), masks)


def best_actions(q_values: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    return (q_values if masks is None else np.where(masks, q_values, -np.inf)).argmax(axis=1)


def epsilon_greedy(q_values: np.ndarray, masks: np.ndarray | None, epsilon: float) -> np.ndarray:
    """The best legal action for each row, or with probability ``epsilon``, row by row, a random one."""
    actions = best_actions(q_values, masks)
    if epsilon > 0 and np.count_nonzero(exploring := np.random.random(len(actions)) < epsilon):
        return np.where(exploring, random_actions(len(actions), q_values.shape[1], masks), actions)
    return actions
