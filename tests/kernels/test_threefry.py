import subprocess
import sys

DRAW = """
import jax, sys
if sys.argv[1] == "configured":
    __import__("jaxagents").configure()
keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(7), jax.numpy.arange(5))
draw = jax.jit(jax.vmap(lambda key: jax.random.bits(jax.random.split(key)[1], (3, 2))))
print("while" in draw.lower(keys).as_text(), draw(keys).tolist())
for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("lanes",), (kind,))
    print(draw(jax.device_put(keys[:4], jax.NamedSharding(mesh, jax.P("lanes")))).tolist())
"""


def test_configure_removes_the_loop_and_keeps_the_numbers():
    plain, ours = (
        subprocess.check_output([sys.executable, "-c", DRAW, mode], text=True).split(maxsplit=1)
        for mode in ("plain", "configured")
    )
    assert (plain[0], ours[0]) == ("True", "False")
    assert ours[1] == plain[1]
