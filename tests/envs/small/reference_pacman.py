"""Pacman in plain Python. Places are (row, column)."""

import dataclasses

MAZE = """
    .................  .##.###.#.###.##.  o...............o  .##.#.#####.#.##.  ....#...#...#....
    ###.###.#.###.###  ###.#.......#.###  ###.#.#.GG#.#.###  ....#.#.GG#.#....  ###.#.#####.#.###
    ###.#.......#.###  ###.#.#####.#.###  ........P........  .##.###.#.###.##.  o.#...........#.o
    #.#.#.#####.#.#.#  ....#...#...#....  .######.#.######.  .................
"""
OPEN = {
    (row, column): letter
    for row, letters in enumerate(MAZE.split())
    for column, letter in enumerate(letters)
    if letter != "#"
}
(START,), HOMES, PILLS, DOTS = ([p for p in OPEN if OPEN[p] == letter] for letter in "PGo.")
WAYS = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def distance(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def neighbour(place, way):
    """None for a wall."""
    row, column = place[0] + way[0], place[1] + way[1]
    ahead = (row, column % 17 if row == 8 else column)
    return ahead if ahead in OPEN else None


def in_sight(place, way):
    while (place := (place[0] + way[0], place[1] + way[1])) in OPEN:
        yield place


def ghost_moves(ghost, timer, pacman):
    """The equally likely places of a ghost after its move, and its new timer."""
    if timer == 0 and distance(ghost, pacman) <= 5:
        timer = 8
    places = [place for way in WAYS if (place := neighbour(ghost, way))]
    if timer > 3:
        nearest = min(distance(place, pacman) for place in places)
        places = [place for place in places if distance(place, pacman) == nearest]
    return places, max(timer - 1, 0)


@dataclasses.dataclass
class Game:
    food: set
    place: tuple = START
    power: int = 0
    pills: set = dataclasses.field(default_factory=lambda: set(PILLS))
    ghosts: list = dataclasses.field(default_factory=lambda: list(HOMES))
    timers: list = dataclasses.field(default_factory=lambda: [0] * 4)

    def observe(self):
        lines = [set(in_sight(self.place, way)) for way in WAYS]
        nearest = min(distance(self.place, food) for food in self.food)
        bits = [
            *(neighbour(self.place, way) is None for way in WAYS),
            *(not line.isdisjoint(self.ghosts) for line in lines),
            *(nearest <= radius for radius in (2, 3, 4)),
            *(not line.isdisjoint(self.food) for line in lines),
            self.power > 0,
        ]
        return int("".join(str(int(bit)) for bit in bits), 2)

    def play(self, action, choose):
        """The reward and the events. `choose(ghost's number, places)` moves a ghost."""
        ahead = neighbour(self.place, WAYS[action])
        reward, events = (-1, set()) if ahead else (-10, {"wall"})
        if ahead and distance(ahead, self.place) > 1:
            events.add("tunnel")
        self.place = ahead or self.place
        if self._is_caught(events):
            return reward - 50, events | {"ran into a ghost", "restart"}
        if self.place in self.pills:
            self.pills.remove(self.place)
            self.power = 15
            events.add("pill")
        if self.place in self.food:
            self.food.remove(self.place)
            reward += 10
            if not self.food:
                return reward + 100, events | {"cleared", "restart"}
        for n in range(4):
            places, self.timers[n] = ghost_moves(self.ghosts[n], self.timers[n], self.place)
            self.ghosts[n] = choose(n, places)
        if self._is_caught(events):
            return reward - 50, events | {"overtaken", "restart"}
        self.power = max(self.power - 1, 0)
        return reward, events

    def _is_caught(self, events):
        for n in range(4):
            if self.ghosts[n] == self.place:
                if self.power == 0:
                    return True
                self.ghosts[n], self.timers[n] = HOMES[n], 0
                events.add("ghost sent home")
        return False
