"""Both players' moves, and a warning when rock is certain to come."""

from jax import Array

from jaxagents.envs.art.font import text
from jaxagents.envs.art.paint import enlarged, outlined, sketch
from jaxagents.envs.small.pictures import canvas
from jaxagents.envs.small.pictures.duel import duel
from jaxagents.envs.small.rules.rps import RpsState

_MOVES = (
    """
    .....iiiis.....  ...iiiissssS...  ..iiissssssSS..  .iisssssSsssSS.  .issssssSsssSS.
    iisssssssSSsSSS  isssSssssssSSSS  sssssSsssssSSSI  ssssssssssSSSSI  .SssssssSSSSSI.
    .SSSSSSSSSSSII.  ...SSSSSIIII...
    """,
    """
    wwwwwwwws...  wwwwwwwwsi..  wwbbbbwwsii.  wwwwwwwwssss  wwwwwwwwwwww  wwbbbbbbbbww
    wwwwwwwwwwww  wwbbbbbbbbww  wwwwwwwwwwww  wwbbbbbbbbww  wwwwwwwwwwww  wwbbbbbwwwww
    wwwwwwwwwwww  wwwwwwwwwwww  iiiiiiiiiiii
    """,
    """
    .i...........s.  .ii.........ss.  ..ii.......ss..  ..iii.....sss..  ...iii...sss...
    ....iii.sss....  .....iiiss.....  ......iki......  .....rsiir.....  .rrrrr...rrrrr.
    rr..rr...rr..rr  r....r...r....r  r....r...r....r  rr..rr...rr..rr  .rrrr.....rrrr.
    """,
)


def render(state: RpsState) -> Array:
    last, moves = state.last, [enlarged(outlined(sketch(move)), 3) for move in _MOVES]
    verdict = canvas.caption(
        (last.reward > 0, "WON!", "lime"), (last.reward < 0, "LOST", "red"), (True, "DRAW", "white")
    )
    scene = duel(last, ("AGENT", moves), ("OPPONENT", moves), verdict)
    warning = text("ROCK COMES AGAIN", "yellow")
    scene = canvas.draw(scene, warning, 127, canvas.MIDDLE, when=state.rock_is_next)
    return canvas.finished(scene, last, ("ROCK", "PAPER", "SCISSORS"))
