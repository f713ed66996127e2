"""The readers of demonstration files: one module for each kind of file, with two functions.

recognises(content: Content) -> bool
    Whether the file is of this kind. It must not raise for a file of another kind.
read(content: Content, episode_length: int | None) -> Recording
    The file's episodes, from `layouts.from_arrays` or `recordings.assemble`. It raises MairlError
    for a bad file. `episode_length` is for files that do not say where their episodes end.
"""

# Each reader's module, and its name in messages. The first to recognise a file reads it.
READERS = {
    "pickled": "a pickle",
    "mairl_npz": "an .npz file of mairl's",
    "plain_npz": "an .npz file of arrays",
    "csv_table": "a CSV with a header",
}
