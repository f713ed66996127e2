"""What the readers of poses share: one position from an animal's keypoints."""

from collections.abc import Sequence

import numpy as np

from mairl.config.parts import option
from mairl.data.readers.tracks import TrackReader
from mairl.data.tracks.reading import Rows
from mairl.errors import MairlError
from mairl.utils.parsers import text

MEAN, LEAST_WHOLE = "mean", 0.2  # the share of an animal's frames that must have all its keypoints


def mean_of_keypoints(frame: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return one animal's mean [frames, 2] of points [frames, keypoints, 2], in rising frames.

    The mean of those that are seen would jump whenever one is lost. So each stands for the mean
    by its offset from it, which is interpolated between the frames that have them all.
    """
    is_seen = ~np.isnan(points[..., 0])
    order = np.argsort(-is_seen.sum(axis=0), kind="stable")
    has_all = np.logical_and.accumulate(is_seen[:, order], axis=1)
    count = max(1, (has_all.mean(axis=0) >= LEAST_WHOLE).sum())  # the rarest are left out
    points, is_whole = points[:, order[:count]], has_all[:, count - 1]
    offsets = points[is_whole] - points[is_whole].mean(axis=1, keepdims=True)
    offsets = np.apply_along_axis(lambda x: np.interp(frame, frame[is_whole], x), 0, offsets)
    return np.ma.masked_invalid(points - offsets).mean(axis=1).filled(np.nan)


class PoseReader(TrackReader):
    keypoint = option(
        MEAN, "For tracks of poses, the keypoint that stands for an animal (default: mean).", text
    )

    def locate_animals(self, rows: Rows, names: Sequence[str]) -> Rows:
        """Return the rows with one position each, from [rows, keypoints, 2] with those names."""
        points = rows.position
        if self.keypoint in names:
            points = points[:, [names.index(self.keypoint)]]
        elif self.keypoint != MEAN:
            raise MairlError(
                f"{rows.source} has no keypoint {self.keypoint!r}. Give --keypoint {MEAN}, or one "
                f"of: {', '.join(names)}."
            )
        is_seen = np.isfinite(points).all(axis=2, keepdims=True)
        points, position = np.where(is_seen, points, np.nan), np.full([len(points), 2], np.nan)
        order = np.argsort(rows.frame)
        order = order[is_seen.any(axis=(1, 2))[order]]
        for code in np.unique(codes := rows.ids.codes[order]):
            own = order[codes == code]
            position[own] = mean_of_keypoints(rows.frame[own], points[own])
        return rows._replace(position=position)
