"""The process in which a worker's jobs run, one after another, keeping what they compile.

It reads a line of JSON for each job and answers with one. It ends as soon as its worker does.
"""

import json
import os
import queue
import sys
import threading
import traceback
import warnings

from mairl import api
from mairl.errors import MairlError, MairlWarning


def listen(requests: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an env prints must not get among the answers
    requests = queue.SimpleQueue[str]()
    threading.Thread(target=listen, args=[requests], daemon=True).start()
    while True:
        (verb, keywords), error = json.loads(requests.get()), None
        with warnings.catch_warnings(record=True) as caught:
            try:
                getattr(api, verb)(**keywords)
            except MairlError as known:
                error = str(known)
            except Exception as other:
                traceback.print_exc()
                error = f"{type(other).__name__}: {' '.join(str(other).split())[:400]}"
        warning_texts = [str(each.message) for each in caught if each.category is MairlWarning]
        print(json.dumps([error, warning_texts]), file=answers, flush=True)
