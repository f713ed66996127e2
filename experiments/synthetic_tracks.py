"""Synthetic tracks: walkers on a plaza, which ship with the package, and a school of fish.

python experiments/synthetic_tracks.py plaza experts/plaza.csv.gz
python experiments/synthetic_tracks.py fish fish.npy
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

GATES = np.array([[0.0, 5], [16, 5], [5, 0], [11, 10]])
CORNER = "POLYGON ((0 0, 13 0, 13 13, 10 13, 10 3, 0 3, 0 0))"
SUBSTEPS, SECONDS = 4, 0.4


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def plaza(frames: int = 1500, seed: int = 0) -> Any:
    """Social forces (Helbing and Molnar, 1995), in metres. All cross the middle, and then turn."""
    rng, rows, count = np.random.default_rng(seed), list[tuple[Any, ...]](), 0
    walkers = np.zeros([0, 10])  # id, speed, position, velocity, the next goal and the last
    for frame in range(frames):
        if rng.random() < 0.3:
            start, end = GATES[rng.choice(4, 2, replace=False)] + rng.normal(0, 0.7, [2, 2])
            middle, speed = rng.normal([8, 5], 1.2), rng.uniform(0.8, 1.5)
            new = [count := count + 1, speed, *start, *speed * unit(middle - start), *middle, *end]
            walkers = np.vstack([walkers, new])
        position, velocity, goal, last = (walkers[:, i : i + 2] for i in (2, 4, 6, 8))
        for _ in range(SUBSTEPS):
            ahead = position + 0.6 * velocity
            apart = np.concatenate([each[:, None] - each for each in (position, ahead)], axis=1)
            push = 5 * np.exp(-np.linalg.norm(apart, axis=-1, keepdims=True) / 0.35) * unit(apart)
            pull = (walkers[:, 1:2] * unit(goal - position) - velocity) / 0.9
            noise = rng.normal(0, 0.25, velocity.shape)
            velocity += (pull + push.sum(axis=1) + noise) * SECONDS / SUBSTEPS
            position += velocity * SECONDS / SUBSTEPS
        rows += [(frame, int(each[0]), *each[2:4].round(3)) for each in walkers]
        is_there = np.linalg.norm(goal - position, axis=1) < 1.2
        leaves = is_there & (goal == last).all(axis=1)
        goal[is_there] = last[is_there]
        walkers = walkers[~leaves]
    return pd.DataFrame(rows, columns=["frame", "id", "x", "y"])


def corner(frames: int = 300, seed: int = 0) -> Any:
    """Walkers who go along the CORNER, in metres, and take no notice of each other."""
    rng, rows = np.random.default_rng(seed), list[tuple[Any, ...]]()
    for first in np.flatnonzero(rng.random(frames) < 0.4):
        lane, speed = rng.uniform(0.6, 2.4), rng.uniform(0.4, 0.5)
        position, velocity = np.array([0.5, lane]), np.array([speed, 0])
        for frame in range(first, frames):
            rows.append((frame, first, *position))
            if position[1] > 12:
                break
            goal = [speed, 0] if position[0] < 12.2 - lane else [0, speed]
            velocity += 0.4 * (goal - velocity) + rng.normal(0, 0.01, 2)
            position = position + velocity
    return pd.DataFrame(rows, columns=["frame", "id", "x", "y"])


def fish(frames: int = 1000, count: int = 100, seed: int = 0) -> np.ndarray:
    """Boids (Reynolds, 1987) in a round tank, in pixels, with 6% of the points lost."""
    rng, found = np.random.default_rng(seed), []
    position, heading = rng.normal(0, 200, [count, 2]), unit(rng.normal(size=[count, 2]))
    speed = rng.uniform(7, 11, [count, 1])
    for _ in range(100 + frames):
        offset = position - position[:, None]
        distance = np.linalg.norm(offset, axis=-1, keepdims=True)
        turn = 0.12 * unit((heading * (distance < 120)).sum(axis=1))
        turn += 0.04 * unit((offset * (distance < 400)).sum(axis=1))
        turn -= 0.8 * (unit(offset) * np.exp(-distance / 20)).sum(axis=1)
        outside = np.linalg.norm(position, axis=1, keepdims=True) - 750
        turn -= unit(position) * outside.clip(0) / 400
        heading = unit(heading + turn + rng.normal(0, 0.06, heading.shape))
        speed += 0.1 * (9 - speed) + rng.normal(0, 0.5, speed.shape)
        found.append(position := position + speed * heading)
    tracks = 1000 + np.array(found[100:]) + rng.normal(0, 0.2, [frames, count, 2])
    tracks[rng.random([frames, count]) < 0.06] = np.nan
    return tracks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["plaza", "fish"])
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    if given.kind == "fish":
        np.save(given.out, fish())
    else:
        packing = {"method": "gzip", "mtime": 0} if given.out.suffix == ".gz" else None
        plaza().to_csv(given.out, index=False, compression=packing)


if __name__ == "__main__":
    main()
