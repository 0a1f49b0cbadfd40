"""A small network's update on two cores: one computes the gradient while the other prepares the next batch.

torch's own threads share such short operations badly, and two Python threads would fight for the interpreter. The
backward pass and the rearranging of pixels hardly need it, and draw no random numbers, so the helper gets those.
"""

from concurrent.futures import Executor, Future
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from sb3_rainbow.learner import Learner, Lesson, reprioritize, sample_batch
from sb3_rainbow.replay.buffer import RainbowReplayBuffer


class Lookahead:
    """Runs `Learner.update`'s stages, with each batch and its targets made during the update before."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self._next: tuple[Lesson, Future[Any]] | None = None
        self._made_for: tuple[Any, ...] = ()

    def update(self, helper: Executor, buffer: RainbowReplayBuffer, batch_size: int, env: VecNormalize | None) -> None:
        learner, online = self.learner, self.learner.online.network

        def draw() -> tuple[Lesson, Future[Any]]:
            lesson = learner.make_lesson(sample_batch(buffer, batch_size, buffer.gamma, env))
            return lesson, helper.submit(online.prepare, lesson.observations)

        # Slots mean nothing in a buffer that was since emptied, nor logits on atoms that have since moved.
        atoms = getattr(online.head, "atoms", None)
        made_for = (buffer, buffer.priorities, batch_size, None if atoms is None else atoms._version)
        lesson, inputs = self._next if self._next and made_for == self._made_for else draw()
        outcome = learner.assess(lesson, inputs.result())
        gradient_norm = helper.submit(learner.online.backward, outcome.loss)
        try:
            # First, so that the next batch feels them, and slots overwritten since the draw still count as new.
            reprioritize(buffer, lesson.batch, outcome.errors.priorities)
            self._next, self._made_for = draw(), made_for
        finally:
            learner.step(outcome, gradient_norm.result())
