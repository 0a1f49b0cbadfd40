import imageio.v3 as iio
import pytest
from stable_baselines3.common.env_util import make_vec_env
from tasks import small_model

from sb3_rainbow.beliefs import play, record_beliefs


@pytest.fixture
def model():
    return small_model(make_vec_env("Masked-v0", env_kwargs={"limit": 4})).learn(40)


@pytest.mark.parametrize(("name", "n_axes"), [("a.gif", 4), ("a.mp4", 4), ("a.png", 3)])
def test_an_episode_is_drawn(model, name, n_axes, tmp_path):
    record_beliefs(model, model.env, tmp_path / name)
    image = iio.imread(tmp_path / name)
    assert image.shape[:-1] == (4, 320, 640)[4 - n_axes :]
    assert image.std() > 10


def test_quantiles_are_drawn(tmp_path):
    model = small_model(make_vec_env("Masked-v0"), value_head="implicit_quantile").learn(40)
    record_beliefs(model, model.env, tmp_path / "a.png")
    assert iio.imread(tmp_path / "a.png")[:, 320:].std() > 10


def test_each_frame_has_its_own_states_distribution(model):
    for frame, _, probabilities, _ in play(model, model.env, 10, True):
        state = [0, 1] if frame.any() else [1, 0]
        assert (probabilities == model.value_distribution(state)[1]).all()


def test_a_scalar_agent_is_refused(tmp_path):
    model = small_model(make_vec_env("Masked-v0"), value_head="scalar")
    with pytest.raises(ValueError, match="learns no distribution"):
        record_beliefs(model, model.env, tmp_path / "a.gif")
