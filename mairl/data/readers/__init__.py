"""The readers of demonstration files: one module for each kind of file, with two functions.

recognises(content: Content) -> bool
    Whether the file is of this kind. It must not raise for a file of another kind.
read(content: Content) -> Any
    Its named arrays, as nested dicts and lists, or else a `Table`. What their axes stand for is
    settled later, in one place for all. It raises MairlError for a bad file.
"""

# Each reader's module, and its name in messages. The first to recognise a file reads it.
READERS = {
    "mairl_npz": "an .npz file of mairl's",
    "datasets": "a dataset of Minari or imitation",
    "plain_npz": "an .npz file of arrays",
    "table": "a table with a header",
    "pickled": "a pickle",
}
