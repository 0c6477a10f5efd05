"""Two doors, through which the tiger shows. An open door belongs to the round that it ended."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.envs.art.font import text
from jaxagents.envs.art.paint import INK, Picture, enlarged, outlined, sketch
from jaxagents.envs.small.pictures import canvas
from jaxagents.envs.small.rules.tiger import (
    MISTAKE_REWARD,
    OPEN_1,
    OPEN_2,
    TIGER_REWARD,
    TigerState,
)

_DOOR_SHAPE, _DOOR_ROW, _DOOR_COLUMNS, _FLOOR_TOP = (68, 46), 70, (30, 130), 104
_TIGER = """
    .ooo.........ooo.  otto.ookkkoo.otto  ottoooookoooootto  .oooookkkkkooooo.  .oooooookooooooo.
    kkoowwooooowwookk  oooowkoooookwoooo  kkkoooooooooookkk  ooooowwpppwwooooo  kkoowwwwkwwwwookk
    wooowwwkkkwwwooow  .wwowwkwRwkwwoww.  ..wwwwkRRRkwwww..  ....wwwkkkwww....  ......wwwww......
"""
_GOLD = """
    ..w..............  .www....yyy....w.  ..w....ywyyY.....  ......YYYYYoo....  ....yyy.ooo.yyy..
    ...ywyyY...ywyyY.  ..YYYYYooYYYYYYoo  .yyy..yyyy..yyy..  ywyyYywyyyYywyyY.  YYYYoYYYYYoYYYYoo
"""
_HEAD = "...RRRRR... ..RRRRRRR.. ..RtttttR.. ..ttktktt.. ..ttttttt.. ...ttTtt... "
_STANDING = (
    _HEAD
    + """
    ..bbbbbbb..  .bbbbbbbbb.  .bBbbbbbBb.  .bBbbbbbBb.  .t.bbbbb.t.  ...IIIII...  ...II.II...
    ...II.II...  ...II.II...  ...II.II...  ..www.www..
    """
)
_SEATED = (
    "........... " * 3
    + _HEAD
    + """
    G.bbbbbbb.G  GbbbbbbbbbG  GbBbbbbbBbG  GbtIIIIItbG  gggIIgIIggg  GGGIIGIIGGG  G..II.II..G
    G.www.www.G
    """
)


def render(state: TigerState) -> Array:
    last = state.last
    mistaken = last.reward == MISTAKE_REWARD
    opened = ((last.action == OPEN_1) | (last.action == OPEN_2)) & ~mistaken
    scene, doors = jnp.asarray(_room()), _doors()
    growl = canvas.on(canvas.panel(13, 32, "white", "ink"), text("GRR!", "ink"))
    for door, column in enumerate(_DOOR_COLUMNS, start=1):
        look = 2 * (opened & (last.action == door)) + (state.previous_door == door)
        scene = canvas.draw(scene, canvas.one_of(doors, look), _DOOR_ROW, column)
        scene = canvas.draw(scene, growl, 43, column, when=last.observation == door)

    poses = [enlarged(outlined(sketch(pose)), 2) for pose in (_SEATED, _STANDING)]
    place = canvas.MIDDLE + opened * jnp.where(last.action == OPEN_1, -18, 18)
    scene = canvas.draw(scene, canvas.one_of(poses, state.standing | opened), _FLOOR_TOP, place)
    verdict = canvas.caption(
        (last.reward == TIGER_REWARD, "THE TIGER!", "red"),
        (opened, "GOLD!", "yellow"),
        (mistaken & state.standing, "NOT WHILE STANDING", "red"),
        (mistaken, "NOT WHILE SEATED", "red"),
    )
    scene = canvas.draw(scene, verdict, 11, canvas.MIDDLE)
    next_round = canvas.one_of((text(f"NEXT TIGER AT {n}", "cream") for n in "12"), state.door - 1)
    scene = canvas.draw(scene, next_round, 131, canvas.MIDDLE, when=opened)
    return canvas.finished(scene, last, ("LISTEN", "OPEN 1", "OPEN 2", "STAND"))


def _room() -> Picture:
    room = canvas.plain("rock shade")
    room[_FLOOR_TOP:] = INK["soil"]
    room[_FLOOR_TOP] = INK["soil shine"]
    numbers = [(text(str(n), "silver"), 29, x) for n, x in enumerate(_DOOR_COLUMNS, start=1)]
    return canvas.arranged(room, *numbers)


def _doors() -> list[Picture]:
    """Shut on gold, shut on the tiger, open on gold, open on the tiger."""
    tiger, gold = (enlarged(outlined(sketch(rows)), 2) for rows in (_TIGER, _GOLD))
    height, width = _DOOR_SHAPE
    opening = canvas.plain("rust", _DOOR_SHAPE)
    opening[3:, 3:-3] = INK["cave"]
    shut = opening.copy()
    shut[3:, 3:-3] = INK["wood"]
    shut[3:, 10:-3:8] = INK["wood shade"]
    shut[height - 18 : height - 15, width - 9 : width - 6] = INK["yellow"]
    dark = np.isin(tiger, [INK["ink"], INK["wine"]])
    shadow = np.where(dark, INK["rust"], INK["copper"]).astype(np.uint8) * (tiger > 0)
    return [
        shut,
        canvas.on(shut, shadow),
        canvas.arranged(opening, (gold, height - len(gold) // 2, width // 2)),
        canvas.on(opening, tiger),
    ]
