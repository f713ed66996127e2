"""How files are read: the user's options, the table of readers, and the layouts that they give."""

from pathlib import Path
from typing import Any, NamedTuple, Self

from mairl.config.parts import Among
from mairl.data import axes, env_fit, episode_tables, splitting
from mairl.data.axes import Layout
from mairl.data.contents import Content
from mairl.data.formats import pickled_env
from mairl.data.readers.anipose import Anipose
from mairl.data.readers.datasets import Datasets
from mairl.data.readers.deeplabcut import DeepLabCut
from mairl.data.readers.gps import Gps
from mairl.data.readers.idtrackerai import IdTracker
from mairl.data.readers.juelich import Juelich
from mairl.data.readers.metrica import Metrica
from mairl.data.readers.mot import Mot
from mairl.data.readers.overcooked import OvercookedTrials
from mairl.data.readers.reader import Arrays, ByEnv, OwnFormat, Pickles, Reader, Tables
from mairl.data.readers.sdd import StanfordDrone
from mairl.data.readers.sleap import Sleap
from mairl.data.readers.trackmate import TrackMate
from mairl.data.readers.tracks import StoredTracks, TrackArray, TrackReader, TrackTable
from mairl.data.readers.trex import Trex
from mairl.data.recordings import End, Recording
from mairl.data.rows import long_table
from mairl.data.tables import Table, frame_table, is_frame
from mairl.errors import MairlError, reported_as
from mairl.storage.pickles import as_plain_data
from mairl.utils.imports import importing_from
from mairl.utils.parsers import Parser, flag, listed, one_of, parse_bool, whole

# The first that recognises a file reads it.
READERS = Among(
    Reader,
    *(StoredTracks, OwnFormat, Datasets, OvercookedTrials),
    *(Juelich, StanfordDrone, Mot, DeepLabCut, Sleap, IdTracker, TrackMate, Metrica, Trex),
    *(Anipose, Gps, TrackArray, TrackTable, Arrays, Tables, Pickles),
)
FORMATS = {name: each for name, each in READERS.table.items() if issubclass(each, TrackReader)}
OF_TRACKS = "format", *READERS.options, "map"  # the options that demonstrations do not take
PARSERS: dict[str, Parser] = {
    "episode_length": whole(1),
    "axes": listed(one_of(*splitting.AXES)),
    "action_type": one_of(*env_fit.ACTION_TYPES),
    "ends": one_of(*env_fit.ENDS),
    "reader": READERS,
    "other_dynamics": parse_bool,
    "format": one_of(*FORMATS),
    **{name: each.parse for name, each in READERS.options.items()},
}


class Reading(NamedTuple):
    """The options that say how to read files."""

    episode_length: Any = None
    axes: Any = None
    encoding: Any = None
    action_type: Any = None
    ends: Any = None
    reader: Any = None
    columns: Any = None
    other_dynamics: Any = False
    format: Any = None
    keypoint: Any = None
    resample: Any = None
    map: Any = None

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Return those among the options, and remove them there."""
        return cls(**{name: options.pop(name) for name in cls._fields if name in options})

    def parse(self) -> Self:
        given = {k: v for k, v in self._asdict().items() if k in PARSERS and v is not None}
        parsed = self._replace(**{k: PARSERS[k](flag(k), v) for k, v in given.items()})
        if (order := parsed.axes) and (splitting.T not in order or len(set(order)) < len(order)):
            raise MairlError("--axes needs step, and may have episode and agent, each once.")
        if isinstance(parsed.reader, TrackReader):
            raise MairlError(f"{parsed.reader.name} reads tracks. Name it with --format.")
        return parsed


def layouts_of(source: str, data: Any, reading: Reading) -> list[Layout]:
    """Return the ways to take what a reader gives. `reading` is parsed."""
    if isinstance(data, Recording):
        return [axes.known_layout(data)]
    if isinstance(data, ByEnv):
        return [axes.known_layout(each)._replace(env_name=name) for name, each in data.items()]
    if table := data if isinstance(data, Table) else long_table(source, data):
        return episode_tables.layouts_of(table, reading.axes or (), reading.episode_length)
    return axes.layouts_of(source, data, reading.axes or (), reading.episode_length)


def read_data(content: Content, reader: Reader | None) -> Any:
    if reader and ":" in reader.name:
        with reported_as(f"{reader.name} cannot read {content.path}", MairlError):
            with importing_from(Path.cwd()):
                data = reader.read(content)
            if is_frame(data):
                return frame_table(str(content.path), data)
            return as_plain_data(data, {})[0]
    if content.is_policy:
        raise MairlError(
            f"{content.path} holds a policy, not demonstrations. Make some with mairl record."
        )
    readers: list[Any] = [reader] if reader else [each() for each in READERS.table.values()]
    readers = [each for each in readers if not isinstance(each, TrackReader)]
    if found := next((each for each in readers if each.recognises(content)), None):
        return found.read(content)
    kinds = " or ".join(
        ", ".join(each.kind for each in readers if reader or each.is_general).rsplit(", ", 1)
    )
    raise MairlError(f"{content.path} is not {kinds}, or it is damaged.")


def read_layouts(content: Content, reading: Reading) -> list[Layout]:
    data = read_data(content, reading.reader)
    layouts = layouts_of(str(content.path), data, reading)
    if not (env := pickled_env(content.path, data)):
        return layouts
    pairs = zip(data, (recording := layouts[0].whole()).ends, strict=False)
    ends = [End.TIMED_OUT if each.get("timed_out") else end for each, end in pairs]
    return [axes.known_layout(recording._replace(env=env, ends=ends))]
