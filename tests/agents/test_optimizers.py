import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxagents.agents import Convolution, Muon, PerAction
from jaxagents.runs import checkpoints

KEY = jax.random.key(0)
NETWORKS = [Convolution(layers=1, channels=4, num_actions=3), PerAction(layers=1, num_actions=3)]


def get_shapes(network):
    return jax.eval_shape(network.init, KEY, jnp.zeros((3, 3, 2)))


@pytest.mark.parametrize("network", NETWORKS)
def test_muon_takes_every_kernel_and_no_bias(network):
    names = checkpoints.named_leaves(jax.eval_shape(Muon()().init, get_shapes(network)))
    owners = {(name.split("/")[1], name.split("/")[-1]) for name in names if "/mu/" in name}
    assert owners == {("muon", "kernel"), ("adam", "bias")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "shape", "matrix_shape"),
    [("Conv_0", (3, 3, 2, 4), (1, 18, 4)), ("VmapMLP_0", (3, 18, 4), (3, 18, 4))],
)
def test_muon_treats_a_kernel_as_its_matrices(module, shape, matrix_shape):
    optimizer, gradient = Muon()(), jax.random.normal(KEY, shape)

    @jax.jit
    def compute_update(tree):
        return jax.tree.leaves(optimizer.update(tree, optimizer.init(tree), tree)[0])[0]

    expected = [compute_update({"kernel": matrix}) for matrix in gradient.reshape(matrix_shape)]
    actual = compute_update({module: {"kernel": gradient}})
    np.testing.assert_allclose(actual.reshape(matrix_shape), expected, atol=1e-7)


@pytest.mark.parametrize("network", NETWORKS)
def test_a_state_from_before_muon_took_those_kernels_restores(network, tmp_path):
    shapes = get_shapes(network)
    old_state = jax.eval_shape(optax.contrib.muon(Muon().schedule()).init, shapes)
    checkpoints.save(
        tmp_path / "state", jax.tree.map(lambda x: np.ones(x.shape, x.dtype), old_state), {}
    )
    template = jax.eval_shape(Muon()().init, shapes)
    upgrade = Muon().upgrade_checkpoint
    state = checkpoints.restore(tmp_path / "state", template, False, upgrade=upgrade)[0]
    assert all((leaf == 1).all() for leaf in jax.tree.leaves(state))
